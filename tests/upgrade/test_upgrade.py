"""A cluster on real Slurm goes from a release to this checkout with incidents open, as CHANGELOG.md says."""

import json

import pytest

from tests.support.cluster import wait_until
from tests.upgrade.installation import Installation, wheel_of_checkout, wheel_of_commit

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(900)]
RELEASES = {"0.1.0": "aa7fd44", "0.2.0": "c830441"}

STORM = ["n1", "n2", "n3"]
REBOOTING, RMA, OWES_MEMORY, UNDER_TEST, BURN_IN = "n4", "n5", "n6", "n7", "n8"
PERSONS, FAILS_HALFWAY, HEALTHY = "n9", "n10", "n11"
OPEN_INCIDENTS = [*STORM, REBOOTING, RMA, OWES_MEMORY, UNDER_TEST, BURN_IN]

# The site check `slow` waits while its node's file `wait` exists, so a test can be caught in the middle.
CONFIG = """
[gate]
confirm_interval_seconds = 0
[deep]
quick_seconds = 0.1
[profiles.main]
hosts = "n[1-99]"
[profiles.main.ports.compute]
names = ["mlx5_0"]
[commands.slow]
command = ["sh", "-c", "cd $GPUCHECK_STATE_DIR; while [ -e wait ]; do touch waiting; sleep 0.1; done"]
timeout_seconds = 15
[sweeper]
checks = ["fast"]
reboot = true
interval_seconds = 0.5
"""


class Site:
    """The sweeper's host has one installation, and the nodes share another."""

    def __init__(self, cluster, wheel):
        self.cluster, self.machines = cluster, cluster.machines
        self.controller = Installation(cluster, "on-controller", wheel)
        self.nodes = Installation(cluster, "on-nodes", wheel)
        cluster.wrapper("gpucheck", self.nodes.gpucheck)
        for hook in ("prolog", "epilog", "healthcheck"):
            cluster.wrapper(hook, self.nodes.hooks / hook)
        for node in cluster.names:
            self.set_port(node, up=True)

    def set_port(self, node, up):
        self.machines[node].node.nic(0, "InfiniBand", "400 Gb/sec (4X NDR)", up=up)
        self.machines[node].write()

    def health_check(self, node):
        self.cluster.run("env", "-i", f"SLURMD_NODENAME={node}", self.cluster.folder / "healthcheck")

    def plant(self, node, **nvml):
        self.machines[node].change(nvml={f"0.{name}": value for name, value in nvml.items()})
        self.health_check(node)

    def finish_reboot(self, node):
        self.cluster.control("stop", node)
        self.machines[node].reboot()
        self.set_port(node, up=True)
        self.cluster.control("node", node, "sh", "-c", f"setsid -f slurmd -D -b -N {node} >/dev/null 2>&1")

        def is_back():
            shown = self.cluster.run("scontrol", "show", "node", node)
            return "REBOOT" not in shown and "RESPONDING" not in shown

        wait_until(is_back, f"{node} to return")

    def json(self, *arguments):
        done = self.controller.run(*arguments, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def sweep(self):
        return [(event["node"], event["kind"]) for event in self.json("sweep", "--once")["events"]]

    def drained(self):
        return set(self.cluster.run("sinfo", "-h", "-N", "--states=drain", "--format=%N").split())


def open_incidents(site):
    """All by the release. Its sweeper is then killed in a test, which is harsher than the stop of step 1."""
    cluster = site.cluster
    site.machines[REBOOTING].log("NVRM: Xid (PCI:0000:2a:00): 79, pid=1, GPU has fallen off the bus.")
    site.health_check(REBOOTING)
    site.plant(RMA, remap_failed=1)
    cluster.drain(OWES_MEMORY, "gpucheck: recheck GPU0 is slow [memory]")  # CuPy is missing, so it stays out
    cluster.drain(PERSONS, "ticket 42")
    assert (REBOOTING, "remedy") in site.sweep()

    for node in STORM:
        site.set_port(node, up=False)
        site.health_check(node)
    assert ("", "storm") in site.sweep()
    site.json("silence", "nvlink", "--for=4h")

    (wait := site.machines[UNDER_TEST].state_dir / "wait").touch()
    cluster.drain(UNDER_TEST, "gpucheck: recheck mlx5_0 flapped [port-flaps]")
    sweeper = cluster.start(site.controller.gpucheck, "sweep")
    wait_until(wait.with_name("waiting").exists, "the test")
    cluster.signal_sweeper("KILL")
    sweeper.wait()
    wait.unlink()
    site.json("burn-in", BURN_IN, "--passes=2", "--duration=1")
    assert cluster.leaks() and site.drained() == {*OPEN_INCIDENTS, PERSONS}


def check_halfway(site):
    """Old nodes under the new sweeper. Faults are cured now, so only the versions keep their nodes out."""
    cluster = site.cluster
    site.finish_reboot(REBOOTING)
    for node in STORM:
        site.set_port(node, up=True)
    site.plant(OWES_MEMORY, remap_pending=1)  # the old hook writes its own reason over the debt
    assert "[memory]" not in cluster.reason(OWES_MEMORY)
    site.machines[OWES_MEMORY].change(nvml={"0.remap_pending": 0})

    site.machines[FAILS_HALFWAY].change(nvml={"0.remap_failed": 1})
    job = cluster.submit(f"--nodelist={FAILS_HALFWAY}")
    wait_until(lambda: cluster.drained(FAILS_HALFWAY), "the old prolog to drain")
    cluster.run("scancel", job)
    job = cluster.submit()
    wait_until(lambda: cluster.job(job) == "COMPLETED", "a job on the healthy node")

    kinds = {kind for _, kind in site.sweep()}
    assert "inconclusive" in kinds and kinds.isdisjoint({"passed", "resumed", "failed", "remedy"})
    assert site.drained() == {*OPEN_INCIDENTS, PERSONS, FAILS_HALFWAY} and not cluster.leaks()
    status = site.json("status")
    rows = {row["node"]: row for row in status["nodes"]}
    for node in set(OPEN_INCIDENTS) - {RMA}:
        assert rows[node]["upgrade"] == "node", rows[node]
        assert "upgrade gpucheck on the node" in rows[node]["next_step"], rows[node]
    assert [override["check"] for override in status["overrides"]] == ["nvlink"]


def check_the_end(site):
    cluster = site.cluster
    sweeper = cluster.start(site.controller.gpucheck, "sweep")

    def only_the_faulty_are_out():
        """A fence undrains its nodes for a moment, so look while there is none."""
        return not cluster.leaks() and site.drained() == {RMA, FAILS_HALFWAY, PERSONS} and not cluster.leaks()

    wait_until(only_the_faulty_are_out, "the cured nodes to return", 300)
    cluster.signal_sweeper("TERM")
    sweeper.wait()

    history = site.json("history", "--limit=0")

    def count(node, kind):
        return sum(event["node"] == node and event["kind"] == kind for event in history["events"])

    for node in set(OPEN_INCIDENTS) - {RMA}:
        assert (count(node, "drained"), count(node, "resumed")) == (1, 1), node
        assert count(node, "passed") == (2 if node == BURN_IN else 1), node
    assert count(REBOOTING, "remedy") == 1
    assert OWES_MEMORY in {m["node"] for m in history["measurements"] if m["check"] == "memory"}
    assert cluster.reason(PERSONS) == "ticket 42" and cluster.reason(RMA).startswith("gpucheck: rma GPU0")

    site.machines[RMA].change(nvml={"0.remap_failed": 0, "0.serial": "999"})
    site.json("release", RMA, "--why=card swapped")
    assert {(RMA, "swapped"), (RMA, "resumed")} <= set(site.sweep())
    job = cluster.submit(f"--nodelist={REBOOTING},{RMA},{HEALTHY}", "--nodes=3")
    wait_until(lambda: cluster.job(job) == "COMPLETED", "a job under the new hooks")


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_each_open_incident_ends_as_it_should(make_cluster, simulated_cuda, tmp_path, release):
    old, new = wheel_of_commit(tmp_path / "old", RELEASES[release]), wheel_of_checkout(tmp_path / "new")
    cluster = make_cluster(
        nodes=11, hardware="a100-pcie", config=CONFIG, MC_EXTRA_CONF="RebootProgram=/bin/true"
    )
    site = Site(cluster, old)
    open_incidents(site)
    earlier_events = site.json("history", "--limit=0")["events"]

    cluster.env |= simulated_cuda
    site.controller.upgrade(new)
    check_halfway(site)
    site.nodes.upgrade(new)
    check_the_end(site)

    kept = {event["id"]: event["message"] for event in site.json("history", "--limit=0")["events"]}
    assert all(kept.get(event["id"]) == event["message"] for event in earlier_events)
