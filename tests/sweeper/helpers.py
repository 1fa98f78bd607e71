"""What the sweeper's tests on real Slurm share."""

from tests.support.cluster import wait_until

OURS = "gpucheck: recheck something [xid]"
XID_79 = "NVRM: Xid (PCI:0000:2a:00): 79, pid=1, GPU has fallen off the bus."
PORTS = '[profiles.all]\nhosts = "n[1-99]"\n[profiles.all.ports.a]\nnames = ["mlx5_0"]\n'


def set_port(cluster, state):
    for machine in cluster.machines.values():
        machine.node.nic(0, "InfiniBand", "400 Gb/sec (4X NDR)", up=state == "up")
        machine.write()


def drained_nodes(cluster):
    return cluster.run("sinfo", "-h", "-N", "--states=drain", "-o%N").split()


def slow_check(cluster):
    """A site check that waits while the file `wait` exists, so a test can be caught in the middle."""
    (flag := cluster.folder / "wait").touch()
    script = f"touch {flag}.$SLURMD_NODENAME; while [ -e {flag} ]; do sleep 0.1; done"
    with open(cluster.config, "a") as config:
        config.write(f'[commands.slow]\ncommand = ["sh", "-c", "{script}"]\ntimeout_seconds = 15\n')
    return flag


def reboot(cluster, still=None, is_stopped=False):
    """n1 comes up in a new boot, healthy but for the NVML answers in `still`."""
    if not is_stopped:
        wait_until(lambda: "reboot issued" in cluster.reason("n1"), "Slurm to reboot the node")
        cluster.control("stop", "n1")
    cluster.machines["n1"].reboot()
    cluster.machines["n1"].change(nvml=still)
    cluster.control("node", "n1", "sh", "-c", "sleep 1; setsid -f slurmd -D -b -N n1 >/dev/null 2>&1")
    wait_until(lambda: "REBOOT" not in cluster.run("scontrol", "show", "node", "n1"), "its return")
    wait_until(lambda: "RESPONDING" not in cluster.run("scontrol", "show", "node", "n1"), "its answer")
