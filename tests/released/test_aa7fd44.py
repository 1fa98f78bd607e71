"""What release aa7fd44 stored opens whole. The expected values are what that release printed."""

import json
import shutil
import tarfile

import pytest

from tests.released.recorded import Release, assert_same, faults, printed

RELEASE = Release("aa7fd44")


@pytest.fixture
def node(make_node):
    return RELEASE.node(make_node)


def test_a_latched_xid_still_fails_the_node(node):
    RELEASE.restore_state(node, "n14")
    for _ in ("as the release wrote it", "as this release saved it"):
        assert faults(node.check(SLURMD_NODENAME="n14")) == faults(RELEASE.json("printed/check-n14.json"))
    assert node.check(SLURMD_NODENAME="never-seen")["status"] == "pass"


def test_counters_and_a_running_job_carry_on(node):
    RELEASE.restore_state(node, "n1")
    link_downed = "sys/class/infiniband/mlx5_0/ports/1/counters/link_downed"
    node.change(nvml={"0.pcie_replays": 3}, files={link_downed: 1})
    assert faults(node.check()) == faults(RELEASE.json("printed/check-n1.json"))

    node.wait(60)
    node.change(nvml={"0.pcie_replays": 10}, files={link_downed: 3})
    report = node.check("epilog", SLURM_JOB_ID="9", SLURM_JOB_GPUS="0")
    findings = {finding["check"]: finding for finding in report["findings"]}
    assert findings["port-flaps"]["status"] == "fail"  # one stored flap and two new ones
    assert "+7" in json.dumps(findings["job-changes"])  # from the 3 replays that its prolog saw


def test_a_repaired_fault_stays_repaired_when_only_the_copy_is_left(node):
    node.log("NVRM: Xid (PCI:0000:2a:00): 119, pid=4321, name=python, Timeout waiting for RPC from GSP")
    folder = RELEASE.restore_state(node, "n1")
    (folder / "state.json").unlink()
    assert node.check()["status"] == "pass"
    shutil.rmtree(folder)
    assert node.check()["status"] == "fail"


@pytest.mark.slurm
def test_a_proven_boot_stays_proven(make_cluster):
    cluster = make_cluster(nodes=1, hardware="cpu", config="[gate]\nprove_boots = true\n")
    machine = cluster.machines["n1"]
    (folder := machine.state_dir / "nodes/n1").mkdir(parents=True, exist_ok=True)
    machine.change(files={"proc/uptime": "600.00 1.00"})  # too short to count as proven by itself
    shutil.copy(RELEASE.folder / "node-state/n1/proven", folder)
    cluster.health_check("n1")
    assert not cluster.drained("n1")
    machine.reboot()
    cluster.health_check("n1")
    assert "[unproven]" in cluster.reason("n1")


def test_the_site_check_of_its_docs_still_fires(node):
    node.config.write_text("[gate]\ndebounce = 1\n[checks.warm-idle]\nlimit = 65\n")
    installed = {"PYTHONPATH": str(RELEASE.folder / "site-check")}
    assert node.check(**installed)["status"] == "pass"
    node.change(nvml={"1.temperature0": 70})
    report = node.check(**installed)
    assert report["reason"].startswith("gpucheck: inspect GPU1 is at 70 C while idle, limit 65")
    assert report["reason"].endswith("[warm-idle]")


@pytest.mark.slurm
def test_reasons_comments_and_open_incidents_are_understood(make_cluster, tmp_path):
    cluster = RELEASE.cluster(make_cluster)
    status, expected = printed(cluster.gpucheck("status", "--json")), RELEASE.json("printed/status.json")
    assert_same(status["totals"], expected["totals"])
    assert_same(status["would_drain"], expected["would_drain"])
    rows = {row["node"]: row for row in status["nodes"]}
    for old in expected["nodes"]:
        keys = ["status", "action", "reason", "owner", "ours", "attempts"]
        if old["ours"]:
            keys.append("since")  # only the history knows it, as the drains above are new
        assert_same(rows[old["node"]], {"node": old["node"]} | {key: old[key] for key in keys})

    why = printed(cluster.gpucheck("why", "n4", "--json"))
    assert_same(why["events"], RELEASE.json("printed/why-n4.json")["events"])
    why_job = printed(cluster.gpucheck("why", "--job=8", "--json", env={"SLURMD_NODENAME": "n1"}))
    assert_same(why_job["events"], RELEASE.json("printed/why-job.json")["events"])

    cluster.control("stop", "n4")  # so the bundle has only the stored evidence
    cluster.gpucheck("bundle", "n4", "--output", tmp_path / "n4.tar.gz")
    with tarfile.open(tmp_path / "n4.tar.gz") as bundle:
        contents = b"".join(bundle.extractfile(file).read() for file in bundle if file.isfile())
    for gpu in RELEASE.json("snapshots/inventory/replay.json")["gpus"]:
        assert gpu["serial"].encode() in contents

    page = tmp_path / "report.html"
    done = cluster.gpucheck(
        "report", "--since=2020-01-01", "--results", RELEASE.folder / "scan", "--output", page
    )
    assert "row remap failed" in page.read_text(), done.stderr
    plan = cluster.gpucheck("scan", "--replay", RELEASE.folder / "scan", "--nodes=n1", "--dry-run")
    assert plan.returncode == 0 and "bandwidth" in plan.stdout, plan.stderr
