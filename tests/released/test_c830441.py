"""What release c830441 stored opens whole. The expected values are what that release printed."""

import json
import tarfile
import time

import pytest

from tests.host import faults as host_faults
from tests.released.recorded import Release, assert_same, faults, printed

RELEASE = Release("c830441")
PORT = "sys/class/infiniband/mlx5_0/ports/1"


@pytest.fixture
def node(make_node):
    return RELEASE.node(make_node)


def test_a_latched_xid_still_fails_the_node(node):
    RELEASE.restore_state(node, "n2")
    RELEASE.assert_judged_as_then(node, "n2")


def test_a_port_is_still_missed_with_no_profile_even_after_a_reboot(node):
    RELEASE.restore_state(node, "n11")
    node.node.nic(0, "InfiniBand", "400 Gb/sec (4X NDR)", up=False)
    node.change(files={"proc/sys/kernel/random/boot_id": "another"})
    RELEASE.assert_judged_as_then(node, "n11")
    assert node.check(SLURMD_NODENAME="never-seen")["status"] != "fail"


def test_a_held_gpus_fault_is_still_excused(node):
    folder = RELEASE.restore_state(node, "n8")
    node.change(nvml={"3.remap_failed": 1})
    RELEASE.assert_judged_as_then(node, "n8")
    (folder / "held-gpus.json").unlink()
    assert node.check(SLURMD_NODENAME="n8")["status"] == "fail"


def test_counters_and_a_running_job_carry_on(node):
    RELEASE.restore_state(node, "n1")
    node.change(nvml={"0.pcie_replays": 10}, files={f"{PORT}/counters/link_downed": 3})
    report = node.check("epilog", SLURM_JOB_ID="12", SLURM_JOB_GPUS="0")
    findings = {finding["check"]: finding for finding in report["findings"]}
    assert findings["port-flaps"]["status"] == "fail"  # one stored flap and two new ones
    assert "+7" in json.dumps(findings["job-changes"])  # from the 3 replays that its prolog saw


def test_a_lost_drive_and_a_fatal_event_of_the_bmc_stay_latched(make_node):
    node = make_node("t4")
    host_faults.make_healthy(node)
    node.change(remove=[f"{host_faults.NVME}/*"])
    RELEASE.restore_state(node, "host", as_node="n1")
    report = node.check("prolog", **host_faults.on_path(node))  # a prolog does not ask the BMC
    assert faults(report) == faults(RELEASE.json("printed/check-host.json"))


def test_the_journal_the_evidence_and_the_hooks_times_are_read(node):
    RELEASE.restore_state(node, "n1")
    entries, failure, times = node.evaluate(
        "from slurm_gpucheck.node import evidence, hook_times, journal",
        "[[e.finding.to_json() for e in journal.read()], evidence.last_failure().time, hook_times.read(0)]",
    )
    assert_same(entries, [entry[-1] for entry in RELEASE.json("node-state/n1/journal.json")["entries"]])
    assert failure == RELEASE.json("node-state/n1/failure.json")["time"]
    phases = RELEASE.json("printed/hook-times.json")["phases"]
    assert {phase: max(seconds) for phase, seconds in times.items()} == {
        row["phase"]: row["max_seconds"] for row in phases
    }


def test_the_last_config_that_loaded_still_stands_in_for_a_broken_one(node):
    kept = RELEASE.restore_state(node, "n16", as_node="n1") / "config.json"
    stored = json.loads(kept.read_text())
    kept.write_text(json.dumps(stored | {"path": str(node.config)}))  # it holds only for the same path
    node.config.write_text("[gate]\ndebunce = 1\n")
    loaded = node.evaluate(
        "from slurm_gpucheck.hook import last_good_config", "last_good_config.load()[0].tables"
    )
    assert loaded == stored["tables"]


def test_each_open_incident_keeps_every_field(tmp_path):
    incidents = RELEASE.assert_incidents_as_then(tmp_path)
    assert len({incident["stage"] for incident in incidents.values()}) == 5


def restore_reservations(cluster):
    """Markers lie years ahead. The fence and the suspect's reservation were active."""
    for line in (RELEASE.folder / "slurm/reservations.txt").read_text().splitlines():
        shown = dict(word.split("=", 1) for word in line.split())
        start = "now" if shown["State"] == "ACTIVE" else shown["StartTime"]
        nodes = "ALL" if "ALL_NODES" in shown["Flags"] else shown["Nodes"]
        fields = (f"reservationname={shown['ReservationName']}", f"nodes={nodes}", f"starttime={start}")
        cluster.run("scontrol", "create", *fields, "duration=60", "users=root", "flags=maint,ignore_jobs")


def local_time(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(seconds))


@pytest.mark.slurm
def test_reasons_reservations_and_open_incidents_are_understood(make_cluster, tmp_path):
    cluster = RELEASE.cluster(make_cluster)
    restore_reservations(cluster)
    status, expected = printed(cluster.gpucheck("status", "--json")), RELEASE.json("printed/status.json")
    for key in ("totals", "would_drain", "reserved", "overrides", "modes", "held_gpus", "rolling_reboot"):
        assert_same(status[key], expected[key])
    assert status["sweeper"]["host"] == expected["sweeper"]["host"]
    for new, old in zip(status["nodes"], expected["nodes"], strict=True):
        keys = ["node", "status", "action", "findings", "owner", "ours", "attempts", "owed", "stage"]
        if old["ours"]:
            keys.append("since")  # only the history knows it, as the drains above are new
        assert_same(new, {key: old[key] for key in keys})

    why = printed(cluster.gpucheck("why", "n4", "--json"))
    assert_same(why["events"], RELEASE.json("printed/why-n4.json")["events"])
    why_job = printed(cluster.gpucheck("why", "--job=11", "--json"))
    assert_same(why_job["events"], RELEASE.json("printed/why-job.json")["events"])
    acceptance = printed(cluster.gpucheck("acceptance", "n7", "--json"))
    assert_same(acceptance["nodes"], RELEASE.json("printed/acceptance.json")["nodes"])

    then = RELEASE.json("printed/stats.json")
    period = (f"--since={local_time(then['since'])}", f"--until={local_time(then['until'])}")
    stats = printed(cluster.gpucheck("stats", *period, "--json"))
    for key in ("incidents", "causes", "mttr_hours"):
        assert stats[key] == pytest.approx(then[key])

    cluster.control("stop", "n4")  # so the bundle has only the stored evidence
    cluster.gpucheck("bundle", "n4", "--output", tmp_path / "n4.tar.gz")
    with tarfile.open(tmp_path / "n4.tar.gz") as bundle:
        contents = b"".join(bundle.extractfile(file).read() for file in bundle if file.isfile())
    for gpu in RELEASE.json("printed/check-n1.json")["gpus"]:
        assert gpu["serial"].encode() in contents
    plan = cluster.gpucheck("scan", "--replay", RELEASE.folder / "scan", "--nodes=n1", "--dry-run")
    assert plan.returncode == 0 and "bandwidth" in plan.stdout, plan.stderr
