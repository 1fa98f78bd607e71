"""What a node owes, and whose it is, on real Slurm with simulated GPUs. Each case has its control."""

import json
import shutil
import signal
import sys

import pytest

from slurm_gpucheck.history.model import Kind
from tests.support.cluster import wait_until
from tests.sweeper.helpers import PORTS, XID_79, drained_nodes, reboot, set_port

pytestmark = pytest.mark.slurm
HUNG = "gpucheck: reset GPU0 stopped in memory: hung [memory]"
RMA = "gpucheck: rma GPU0 row remap failed [row-remap]"
RESET_XID = "NVRM: Xid (PCI:0000:2a:00): 95, pid=1, Uncontained: FBHUB. RST: Yes, D-RST: No"


def lose_the_history(cluster):
    shutil.rmtree(cluster.state_dir)


def state_of(cluster, node):
    return cluster.run("sinfo", "-h", "-N", "-n", node, "--Format=StateComplete:")


def test_a_later_fault_pays_no_debt(site, simulated_cuda):
    cluster = site(PORTS)
    cluster.drain("n1", HUNG)
    cluster.drain("n2", "gpucheck: recheck mlx5_0 is down [port-state]")
    set_port(cluster, "down")
    cluster.sweep()
    assert cluster.reason("n1").endswith("; owes memory [port-state]")
    set_port(cluster, "up")
    lose_the_history(cluster)
    cluster.sweep()
    assert drained_nodes(cluster) == ["n1"]
    assert "CuPy" in cluster.incident("n1").problem or "CUDA" in cluster.incident("n1").problem

    cluster.env |= simulated_cuda
    cluster.config.write_text(f"{cluster.config.read_text()}[deep]\nquick_seconds = 0.1\n")
    assert ("n1", "resumed") in cluster.sweep()
    assert "memory" in cluster.history().events(nodes=["n1"], kinds=[Kind.PASSED])[-1].message


def test_a_hooks_costlier_fault_and_a_reboot_pay_no_debt(site):
    cluster = site()
    cluster.drain("n1", HUNG)
    for node in cluster.names:
        cluster.machines[node].log(XID_79)
        cluster.health_check(node)
        assert cluster.reason(node).startswith("gpucheck: reboot GPU1 Xid 79")
        cluster.machines[node].reboot()
    cluster.sweep()
    assert drained_nodes(cluster) == ["n1"]
    cluster.gpucheck("release", "n1")
    assert ("n1", "resumed") in cluster.sweep()


def test_a_storm_pays_no_debt(site):
    cluster = site(PORTS, nodes=5)
    set_port(cluster, "down")
    cluster.drain("n[1-4]", "gpucheck: recheck mlx5_0 is down [port-state]")
    cluster.drain("n5", "gpucheck: recheck mlx5_0 is down; owes memory [port-state]")
    cluster.sweep()
    assert drained_nodes(cluster) == ["n1", "n2", "n3", "n5"], "only n4 was drained past the cap"
    assert "(breaker)" in cluster.run("scontrol", "show", "node", "n4")
    set_port(cluster, "up")
    cluster.sweep()
    assert drained_nodes(cluster) == ["n5"]


def test_a_check_that_nothing_implements_is_never_passed(site):
    cluster = site()
    cluster.drain("n1", "gpucheck: recheck it was slow [uninstalled]")
    cluster.drain("n2", "gpucheck: recheck it was slow [pcie-replays]")
    cluster.sweep()
    assert drained_nodes(cluster) == ["n1"]
    assert "nothing implements" in cluster.gpucheck("status").stdout


def test_scan_drains_through_the_door(site):
    cluster = site(PORTS, nodes=5, hooks=False)
    set_port(cluster, "down")

    def scan():
        done = cluster.gpucheck("scan", "--nodes=n[1-5]", "--checks=fast", "--drain", "--json")
        assert done.returncode == 2, done.stderr
        held_back = json.loads(cluster.gpucheck("status", "--json").stdout)["would_drain"]
        return len(drained_nodes(cluster)), [each["why"] for each in held_back]

    cluster.gpucheck("silence", "port-state", "--for=1h")
    assert scan() == (0, ["silenced"] * 5)
    cluster.gpucheck("silence", "port-state", "--lift")
    assert scan() == (3, ["breaker"] * 2)


@pytest.mark.parametrize("name", ["; out since x", "python"])
def test_a_process_name_does_not_lift_the_breakers_cap(site, name):
    cluster = site(nodes=5)
    for node, machine in cluster.machines.items():
        machine.start_process(0, 4242, name)
        as_slurm_sets = f"SLURMD_NODENAME={node}", "SLURM_JOB_ID=7", "SLURM_JOB_GPUS=0"
        cluster.run("env", "-i", *as_slurm_sets, cluster.folder / "prolog", check=False)
    assert drained_nodes(cluster) == ["n1", "n2", "n3"] and name[2:] in cluster.reason("n1")


def test_an_xid_that_the_reset_causes_keeps_the_node_out(site):
    cluster = site()
    kmsg = cluster.machines["n1"].root / "dev/kmsg"
    script = cluster.folder / "reset"
    script.write_text(
        f'#!/bin/sh\n[ $SLURMD_NODENAME = n2 ] || echo "4,9000,9000000000,-;{XID_79}" >> {kmsg}\n'
    )
    script.chmod(0o755)
    cluster.config.write_text(f'{cluster.config.read_text()}reset = true\nreset_command = ["{script}"]\n')
    for node, machine in cluster.machines.items():
        machine.log(RESET_XID)
        cluster.health_check(node)
    events = cluster.sweep()
    assert {("n1", "remedy"), ("n2", "remedy"), ("n2", "resumed")} <= set(events)
    assert "Xid 79" in cluster.reason("n1") and "Xid 95" not in cluster.reason("n1")


def test_a_fatal_xid_late_in_a_test_keeps_the_node_out(site):
    cluster = site()
    kmsg = cluster.machines["n1"].root / "dev/kmsg"
    script = cluster.folder / "load"
    script.write_text(
        f'#!/bin/sh\n[ $SLURMD_NODENAME = n2 ] || echo "4,9000,9000000000,-;{XID_79}" >> {kmsg}\n'
    )
    script.chmod(0o755)
    cluster.configure(f'[sweeper]\nchecks = ["fast", "load"]\n[deep.commands.load]\ncommand = ["{script}"]\n')
    cluster.drain("n[1-2]", "gpucheck: recheck something [xid]")
    cluster.sweep()
    assert drained_nodes(cluster) == ["n1"] and "Xid 79" in cluster.reason("n1")


@pytest.mark.parametrize("extra", ["", "the site's own text"])
def test_a_sweeper_with_no_history_returns_no_node_from_a_fence_untested(site, extra):
    """The first sweeper dies at its undrain, which leaves n1 with no reason, beside two borrowed nodes."""
    cluster = site(nodes=3, hooks=False)
    cluster.configure('[sweeper]\nchecks = ["fast", "net"]\n')
    cluster.run("scontrol", "update", "nodename=n1", f"extra={extra}")
    cluster.drain("n1", HUNG)
    fatal = f'{shutil.which("scontrol")} "$@" || exit\ncase "$*" in *state=undrain*) kill -KILL $PPID; esac'
    env = cluster.programs(scontrol=fatal)
    assert cluster.gpucheck("sweep", "--once", env=env).returncode != 0
    assert cluster.leaks()
    lose_the_history(cluster)
    cluster.configure('[sweeper]\nchecks = ["fast"]\n')
    cluster.sweep()
    assert drained_nodes(cluster) == ["n1"] and "memory" in cluster.reason("n1")
    assert extra in cluster.run("sinfo", "-h", "-N", "-n", "n1", "--Format=Extra:")


def test_a_second_sweeper_stands_by_until_the_first_falls_silent(site):
    cluster = site("lease_seconds = 4\n")
    first, log = cluster.daemon(), cluster.folder / "sweeper.log"
    wait_until(lambda: "gpucheck-sweeper." in cluster.run("scontrol", "show", "res"), "the lease")
    elsewhere = {"GPUCHECK_STATE_DIR": str(cluster.folder / "standby")}
    assert "another sweeper" in cluster.gpucheck("sweep", "--once", env=elsewhere).stderr
    cluster.env |= elsewhere
    cluster.daemon()
    wait_until(lambda: "standing by" in log.read_text(), "the standby")
    cluster.drain("n1", HUNG)
    cluster.drain("n2", "gpucheck: recheck something [xid]")
    wait_until(lambda: "n2 resumed" in log.read_text() and not cluster.leaks(), "the first one's tests")
    assert "taking" not in log.read_text() and "by hand" not in log.read_text()

    cluster.signal_sweeper("STOP")
    cluster.drain("n2", "gpucheck: recheck something [xid]")
    wait_until(lambda: log.read_text().count("n2 resumed") == 2, "the standby's test")
    first.send_signal(signal.SIGCONT)  # nsenter stopped with its child, and passes this on
    wait_until(lambda: log.read_text().count("standing by") == 2, "the first to stand by in its turn")
    wait_until(lambda: not cluster.leaks(), "the fences")
    assert drained_nodes(cluster) == ["n1"] and first.poll() is None


def test_our_reason_is_restored_after_slurms_own_and_never_after_a_persons(site):
    cluster = site(nodes=4)
    for node in ("n1", "n2", "n3"):
        cluster.machines[node].change(nvml={"0.remap_failed": 1})
        cluster.health_check(node)
    ours = cluster.reason("n1")
    cluster.drain("n3", "mine")
    cluster.sweep()
    lose_the_history(cluster)
    cluster.drain("n[1,3-4]", "Kill task failed (JobId=7 StepId=0)")
    cluster.drain("n2", "Kill the tasks on this one")
    assert ("n1", "restored") in cluster.sweep()
    assert cluster.reason("n1") == ours
    assert all(cluster.reason(node).startswith("Kill") for node in ("n2", "n3", "n4"))


@pytest.mark.slow
def test_an_unkillable_job_does_not_end_the_incident(site):
    cluster = site(nodes=1, MC_EXTRA_CONF="UnkillableStepTimeout=6\nKillWait=1")
    if "22.05" not in cluster.run("sinfo", "--version"):
        pytest.skip("a traced process is unkillable only to Slurm 22.05")
    (pid := cluster.folder / "pid").touch()
    pid.chmod(0o666)
    job = cluster.submit(script=f"echo $$ > {pid}; exec sleep 600")
    wait_until(pid.read_text, "the job")
    seize = (
        f"import ctypes, time; ctypes.CDLL(None).ptrace(0x4206, {pid.read_text()}, 0, 0x40); time.sleep(25)"
    )
    tracer = cluster.start(sys.executable, "-c", seize)
    cluster.machines["n1"].log(XID_79)
    cluster.health_check("n1")
    ours = cluster.reason("n1")
    cluster.run("scancel", job)
    wait_until(lambda: cluster.reason("n1").startswith("Kill task failed"), "Slurm to give up")
    tracer.wait()
    assert ("n1", "restored") in cluster.sweep() and cluster.reason("n1") == ours


@pytest.mark.slow
def test_a_boot_slower_than_slurms_patience_still_ends_in_a_test(site):
    cluster = site(
        "reboot = true\n",
        MC_EXTRA_CONF="RebootProgram=/bin/true\nResumeTimeout=2\nReturnToService=2\nSlurmdTimeout=6",
    )
    cluster.machines["n1"].log(XID_79)
    cluster.health_check("n1")
    assert ("n1", "remedy") in cluster.sweep()
    cluster.control("stop", "n1")
    wait_until(lambda: "timed out" in cluster.reason("n1"), "Slurm to give up")
    assert ("n1", "taken") not in cluster.sweep() and cluster.drained("n1")
    reboot(cluster, is_stopped=True)
    assert cluster.drained("n1")
    assert cluster.sweep()[-2:] == [("n1", "passed"), ("n1", "resumed")]
    assert "down" not in state_of(cluster, "n1")


def test_a_suspend_does_not_return_a_held_node_but_a_person_does(site):
    saving = "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=3600\nSuspendTimeout=1\n"
    cluster = site(MC_EXTRA_CONF=f"{saving}SlurmctldParameters=idle_on_node_suspend,power_save_interval=1")
    cluster.drain("n[1-2]", RMA)
    cluster.sweep()
    cluster.run("scontrol", "update", "nodename=n1", "state=power_down")
    cluster.run("scontrol", "update", "nodename=n2", "state=resume")
    wait_until(lambda: not cluster.drained("n1"), "the suspend")
    assert set(cluster.sweep()) == {("n1", "restored"), ("n2", "returned")}
    assert cluster.drained("n1") and cluster.reason("n1") == RMA and not cluster.drained("n2")


def test_a_warning_in_a_job_reaches_the_history(site):
    cluster = site()
    end = cluster.folder / "end"
    jobs = [
        cluster.submit(f"-w{node}", "--gres=gpu:2", script=f"until [ -e {end} ]; do sleep 0.1; done")
        for node in cluster.names
    ]
    for node, machine in cluster.machines.items():
        wait_until((machine.state_dir / f"nodes/{node}/state.json").exists, "the prolog")
    cluster.machines["n1"].log("NVRM: Xid (PCI:0000:2a:00): 31, pid=1, Ch 00000008, MMU Fault")
    end.touch()
    cluster.wait_for_epilogs()
    assert cluster.sweep() == [("n1", "finding")] and drained_nodes(cluster) == []
    assert ["Xid 31" in cluster.gpucheck("why", "--job", job).stdout for job in jobs] == [True, False]
    assert "gpucheck" not in cluster.run("sinfo", "-h", "-N", "--Format=Extra:")
    assert cluster.sweep() == []
