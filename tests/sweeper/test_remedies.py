"""Remedies, overruling and proactive work on real Slurm. Resets and reboots are simulated."""

import json
import sys

import pytest

from tests.sweeper.helpers import OURS, reboot

pytestmark = pytest.mark.slurm
RESET_XID = "NVRM: Xid (PCI:0000:2a:00): 119, pid=1, Timeout waiting for RPC from GSP"


def faulty(cluster, node="n1", **nvml):
    cluster.machines[node].change(nvml=nvml) if nvml else cluster.machines[node].log(RESET_XID)
    cluster.health_check(node)
    assert cluster.drained(node)


def test_a_reset_needs_the_sites_leave_and_clears_the_latch(site):
    cluster = site()
    faulty(cluster)
    assert ("n1", "remedy") not in cluster.sweep() and cluster.drained("n1")
    done = cluster.folder / "was-reset"
    cluster.config.write_text(
        f'{cluster.config.read_text()}reset = true\nreset_command = ["touch", "{done}"]\n'
    )
    assert cluster.sweep()[-1] == ("n1", "resumed") and done.exists()
    assert [evidence.label for evidence in cluster.history().evidence("n1")] == ["before reset", "drained"]
    assert cluster.health_check("n1") == ""


def test_a_reset_that_does_not_help_leads_to_a_reboot_and_then_a_hold(site):
    cluster = site(
        'reset = true\nreset_command = ["true"]\nreboot = true\n', MC_EXTRA_CONF="RebootProgram=/bin/true"
    )
    faulty(cluster, **{"0.remap_pending": 1})
    assert [kind for _, kind in cluster.sweep()].count("remedy") == 2
    reboot(cluster, still={"0.remap_pending": 1})
    assert ("n1", "held") in cluster.sweep()
    assert cluster.reason("n1").startswith("gpucheck: held 2 remedies did not help: GPU0")


def test_a_rebooted_node_returns_only_after_a_pass_in_its_new_boot(site):
    cluster = site("reboot = true\n", MC_EXTRA_CONF="RebootProgram=/bin/true")
    faulty(cluster)
    assert ("n1", "remedy") in cluster.sweep() and cluster.sweep() == []
    reboot(cluster)
    assert cluster.drained("n1") and cluster.sweep()[-2:] == [("n1", "passed"), ("n1", "resumed")]


def test_an_rma_waits_for_a_person_and_a_release_for_a_pass(site):
    cluster = site()
    faulty(cluster, **{"0.remap_failed": 1})
    assert ("n1", "testing") not in cluster.sweep() and cluster.history().evidence("n1")
    cluster.gpucheck("release", "n1")
    assert ("n1", "held") in cluster.sweep() and cluster.reason("n1").startswith("gpucheck: rma GPU0")
    cluster.machines["n1"].repair()
    cluster.machines["n1"].change(nvml={"0.serial": "999"})
    assert cluster.sweep() == []
    cluster.gpucheck("release", "n1", "--why", "card swapped")
    assert {("n1", "swapped"), ("n1", "resumed")} <= set(cluster.sweep())


def test_a_node_that_keeps_coming_back_is_held_until_it_is_released(site):
    cluster = site("repeat_limit = 2\n")
    for last in ("resumed", "held"):
        cluster.drain("n1", "gpucheck: recheck flapped [port-flaps]")
        assert cluster.sweep()[-1] == ("n1", last)
    assert "passes, but was drained 2 times" in cluster.reason("n1")
    cluster.gpucheck("release", "n1")
    assert cluster.sweep()[-1] == ("n1", "resumed")


def test_hold_silence_and_pause_are_obeyed_and_recorded(site):
    cluster = site(nodes=3)
    cluster.drain("n3", "mine")
    assert cluster.gpucheck("hold", "n[2-3]", "--why=for the vendor").returncode == 3
    assert cluster.reason("n3") == "mine" and "held by root: for the vendor" in cluster.reason("n2")
    assert cluster.gpucheck("release", "n3").returncode == 3
    cluster.machines["n1"].change(nvml={"1.ecc_unc_volatile": 2})
    for order, why in ((("silence", "ecc", "--until=1h"), "silenced"), (("pause",), "paused")):
        assert cluster.gpucheck(*order, "--why=testing").returncode == 0
        assert f"{why}: would drain" in cluster.health_check("n1")
    cluster.gpucheck("release", "n2")
    assert ("n2", "testing") not in cluster.sweep()
    cluster.gpucheck("pause", "--lift")
    cluster.gpucheck("silence", "ecc", "--lift")
    assert ("n2", "resumed") in cluster.sweep() and "drained:" in cluster.health_check("n1")
    events = json.loads(cluster.gpucheck("history", "--json").stdout)["events"]
    assert {e["kind"] for e in events if e["actor"] == "root"} >= {
        "held",
        "released",
        "silenced",
        "paused",
        "unpaused",
    }


def test_only_named_foreign_reasons_are_adopted(site):
    cluster = site('adopt = ["Kill task failed*"]\n')
    cluster.drain("n1", "Kill task failed")
    cluster.drain("n2", "Prolog error")
    assert ("n1", "resumed") in cluster.sweep() and cluster.reason("n2") == "Prolog error"


@pytest.mark.slow
def test_a_burn_in_loads_the_gpus_whatever_the_suite_and_counts_its_passes(site, simulated_cuda):
    cluster = site()
    cluster.machines["n2"].change(nvml={"0.remap_pending": 1})
    assert cluster.gpucheck("burn-in", "n[1-2]", "--passes=2", "--duration=1").returncode == 0
    assert ("n1", "inconclusive") in cluster.sweep(), "with no CUDA there is no load, and no pass"
    cluster.env |= simulated_cuda
    cluster.config.write_text(f"{cluster.config.read_text()}max_nodes = 9\n")
    events = cluster.sweep()
    assert events.count(("n1", "passed")) == 2 and not cluster.drained("n1")
    assert cluster.reason("n2").startswith("gpucheck: held failed its burn-in")


def test_idle_tests_find_a_fault_and_give_way_to_waiting_jobs(site):
    cluster = site("idle_test_hours = 1\n", nodes=3)
    cluster.machines["n2"].change(nvml={"0.remap_failed": 1})
    cluster.drain("n3", "mine")
    job = cluster.submit("-N3")
    assert cluster.sweep() == []
    cluster.run("scancel", job)
    assert {("n1", "passed"), ("n2", "failed")} <= set(cluster.sweep())
    assert cluster.reason("n2").startswith("gpucheck: rma") and not cluster.drained("n1")
    assert ("n1", "testing") not in cluster.sweep()


def test_a_rebooted_node_can_be_held_until_it_has_passed(site):
    cluster = site()
    cluster.config.write_text(cluster.config.read_text().replace("[gate]\n", "[gate]\nprove_boots = true\n"))
    assert cluster.health_check("n1") == ""
    cluster.machines["n1"].reboot()
    assert "not tested since it booted" in cluster.health_check("n1")
    assert ("n1", "resumed") in cluster.sweep() and cluster.health_check("n1") == ""


def test_a_suspect_is_tested_before_its_next_job_and_only_a_failure_drains_it(site):
    cluster = site(nodes=3, hooks=False)
    cluster.machines["n2"].change(nvml={"0.remap_failed": 1})
    cluster.drain("n3", OURS)
    reserve = (
        "from slurm_gpucheck.api.context import *; from slurm_gpucheck.drain import suspects\n"
        "for node in 'n1', 'n2': suspects.reserve(connect(load_config()), node, 10)"
    )
    cluster.run(sys.executable, "-c", reserve)
    job = cluster.submit("-wn2")
    assert {("n1", "passed"), ("n2", "failed")} <= set(cluster.sweep())
    assert not cluster.drained("n1") and cluster.reason("n2").startswith("gpucheck: rma")
    assert cluster.job(job) == "PENDING" and "suspect" not in cluster.run("scontrol", "show", "res")
