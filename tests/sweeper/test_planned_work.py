"""The rolling reboot and a burn-in's sign-off, on real Slurm. The reboots themselves are simulated."""

import json

import pytest

from tests.support.cluster import wait_until
from tests.sweeper.helpers import drained_nodes

pytestmark = pytest.mark.slurm


def boot_again(cluster, name, still=None):
    wait_until(lambda: "reboot issued" in cluster.reason(name), "Slurm to reboot the node")
    cluster.control("stop", name)
    cluster.machines[name].reboot()
    cluster.machines[name].change(nvml=still)
    cluster.control("node", name, "sh", "-c", f"sleep 1; setsid -f slurmd -D -b -N {name} >/dev/null 2>&1")
    for state in ("REBOOT", "RESPONDING"):
        wait_until(lambda: state not in cluster.run("scontrol", "show", "node", name), "its return")  # noqa: B023


def with_messages(site, settings="", **options):
    cluster = site(settings, **options)
    (messages := cluster.folder / "messages").touch()
    with open(cluster.config, "a") as config:
        config.write(f'[notify]\ncommand = ["tee", "-a", "{messages}"]\n')
    return cluster, messages


def test_a_rolling_reboot_proves_each_node_in_turn_and_is_no_fault(site):
    cluster, messages = with_messages(
        site, "repeat_limit = 1\n", nodes=3, MC_EXTRA_CONF="RebootProgram=/bin/true"
    )
    cluster.drain("n3", "mine")
    assert cluster.gpucheck("reboot", "n[1-3]", "--why=new kernel").returncode == 0
    assert "under way" in cluster.gpucheck("reboot", "n1").stderr
    assert ("n1", "maintenance") in cluster.sweep() and drained_nodes(cluster) == ["n1", "n3"]
    assert "Fault" not in cluster.gpucheck("why", "n1").stdout
    boot_again(cluster, "n1")
    events = cluster.sweep()
    assert events.index(("n1", "passed")) < events.index(("n1", "resumed")) < events.index(("n2", "drained"))
    assert drained_nodes(cluster) == ["n2", "n3"]
    assert "n2 under way; n1 done; n3 left out" in cluster.gpucheck("status").stdout
    boot_again(cluster, "n2")
    assert ("n2", "resumed") in cluster.sweep() and cluster.reason("n3") == "mine"
    assert "gpucheck-" not in cluster.run("scontrol", "show", "res")
    assert "2 of 3 nodes are done; not rebooted: n3" in messages.read_text()
    assert "Drained" not in messages.read_text()
    events = cluster.history().events(nodes=["n1", "n2"])
    assert "remedy" not in {event.kind for event in events} and not any(event.action for event in events)
    assert json.loads(cluster.gpucheck("history", "--suspects", "--json").stdout)["suspects"] == []


@pytest.mark.slow
def test_a_rolling_reboot_waits_for_jobs_and_stops_when_nodes_fail(site):
    cluster, messages = with_messages(site, nodes=3, MC_EXTRA_CONF="RebootProgram=/bin/true")
    job = cluster.submit("-wn1", script="sleep 600")
    wait_until(lambda: cluster.job(job) == "RUNNING", "the job")
    cluster.gpucheck("reboot", "n[1-3]", "--at-once=3", "--stop-after=1")
    cluster.gpucheck("pause")
    assert cluster.sweep() == [] and drained_nodes(cluster) == []
    assert "not rebooted: n[1-3]" in cluster.gpucheck("reboot", "--cancel").stdout
    cluster.gpucheck("pause", "--lift")
    cluster.gpucheck("reboot", "n[1-3]", "--stop-after=1")
    assert ("n2", "maintenance") in cluster.sweep(), "idle nodes go first"
    boot_again(cluster, "n2", still={"0.remap_failed": 1})
    assert ("n2", "held") in cluster.sweep() and drained_nodes(cluster) == ["n2"]
    assert "STOPPED; n2 did not return" in messages.read_text()
    cluster.gpucheck("reboot", "n1")
    assert cluster.sweep() == [("n1", "drained")] and cluster.job(job) == "RUNNING"
    assert "reboot issued" not in cluster.reason("n1")


@pytest.mark.slow
def test_a_burn_in_announces_its_end_and_can_wait_for_sign_off(site, simulated_cuda):
    cluster, messages = with_messages(site)
    cluster.env |= simulated_cuda
    assert "RebootProgram" in cluster.gpucheck("reboot", "n1").stderr
    cluster.gpucheck("burn-in", "n1", "--passes=1", "--duration=1", "--sign-off")
    cluster.gpucheck("burn-in", "n2", "--passes=1", "--duration=1")
    assert {("n1", "burnt-in"), ("n2", "burnt-in"), ("n2", "resumed")} <= set(cluster.sweep())
    assert "Burn-in passed" in messages.read_text() and "waits for sign-off" in cluster.reason("n1")
    (cluster.state_dir / "history.sqlite").unlink()
    assert ("n1", "testing") not in cluster.sweep() and drained_nodes(cluster) == ["n1"]
    assert "sign it off" in cluster.gpucheck("status").stdout
    cluster.gpucheck("release", "n1", "--why=accepted")
    assert ("n1", "resumed") in cluster.sweep()
