"""What release aa7fd44 stored opens whole. The expected values are what that release printed."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

RELEASE = Path(__file__).with_name("aa7fd44")
NOTABLE = ("warn", "fail", "unknown")


def recorded(name):
    return json.loads((RELEASE / name).read_text())


def printed(done):
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def with_keys_of(old, new):
    """`new` without the keys that later releases have added, at any depth."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: with_keys_of(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [with_keys_of(*pair) for pair in zip(old, new, strict=True)]
    return new


def assert_same(new, old):
    assert with_keys_of(old, new) == old


def faults(report):
    """A report's verdicts without their wording, which may change."""
    fields = ("check", "status", "action", "device", "serial", "job")
    notable = (finding for finding in report["findings"] if finding["status"] in NOTABLE)
    return {tuple(finding[field] for field in fields) for finding in notable}


@pytest.fixture
def node(make_node):
    """The hardware of the recorded cluster's nodes, in the same boot, with its config."""
    node = make_node("a100-pcie")
    node.node.nic(0, "InfiniBand", "400 Gb/sec (4X NDR)")
    node.write()
    shutil.copy(RELEASE / "config.toml", node.config)
    return node


def restore_state(node, name):
    """The kernel log comes back empty, so only the stored state can know of the events in it."""
    folder = shutil.copytree(RELEASE / "node-state" / name, node.state_dir / "nodes" / name)
    cards = json.loads((folder / "state.json").read_text())["cards"].values()
    node.change(nvml={f"{index}.serial": serial for index, (_, serial, *_) in enumerate(cards)})
    node.wait(120)
    return folder


@pytest.mark.parametrize("name", ["healthy", "faulty", "inventory", "warm-t4"])
def test_a_snapshot_replays_to_the_same_verdicts(node, name):
    folder = RELEASE / "snapshots" / name
    shutil.copy(folder / "config.toml", node.config)
    report = printed(node.gpucheck("check", "--json", "--replay", folder / "snapshot.json"))
    expected = recorded(folder / "replay.json")
    assert faults(report) == faults(expected)
    for key in ("node", "status", "action", "gpus", "boot_id", "profile"):
        assert_same(report[key], expected[key])


def test_a_latched_xid_still_fails_the_node(node):
    restore_state(node, "n14")
    for _ in ("as the release wrote it", "as this release saved it"):
        assert faults(node.check(SLURMD_NODENAME="n14")) == faults(recorded("printed/check-n14.json"))
    assert node.check(SLURMD_NODENAME="never-seen")["status"] == "pass"


def test_counters_and_a_running_job_carry_on(node):
    restore_state(node, "n1")
    link_downed = "sys/class/infiniband/mlx5_0/ports/1/counters/link_downed"
    node.change(nvml={"0.pcie_replays": 3}, files={link_downed: 1})
    assert faults(node.check()) == faults(recorded("printed/check-n1.json"))

    node.wait(60)
    node.change(nvml={"0.pcie_replays": 10}, files={link_downed: 3})
    report = node.check("epilog", SLURM_JOB_ID="9", SLURM_JOB_GPUS="0")
    findings = {finding["check"]: finding for finding in report["findings"]}
    assert findings["port-flaps"]["status"] == "fail"  # one stored flap and two new ones
    assert "+7" in json.dumps(findings["job-changes"])  # from the 3 replays that its prolog saw


def test_a_repaired_fault_stays_repaired_when_only_the_copy_is_left(node):
    node.log("NVRM: Xid (PCI:0000:2a:00): 119, pid=4321, name=python, Timeout waiting for RPC from GSP")
    folder = restore_state(node, "n1")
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
    shutil.copy(RELEASE / "node-state/n1/proven", folder)
    cluster.health_check("n1")
    assert not cluster.drained("n1")
    machine.reboot()
    cluster.health_check("n1")
    assert "[unproven]" in cluster.reason("n1")


def test_the_history_lists_the_same_events_and_measurements(node):
    shutil.copy(RELEASE / "history.sqlite", node.state_dir)
    assert_same(printed(node.gpucheck("history", "--json", "--limit=0")), recorded("printed/history.json"))


def test_scan_results_and_baselines_compare_and_save_as_before(node, tmp_path):
    expected = recorded("printed/baseline-compare.json")
    saved_again = tmp_path / "baseline.yaml"
    assert node.gpucheck("baseline", "save", RELEASE / "scan", saved_again, "--tolerance=10").returncode == 0
    for baseline in (RELEASE / "baseline.yaml", saved_again):
        done = node.gpucheck("baseline", "compare", RELEASE / "scan", baseline, "--json")
        assert_same(printed(done), expected)


def test_the_site_check_of_its_docs_still_fires(node):
    node.config.write_text("[gate]\ndebounce = 1\n[checks.warm-idle]\nlimit = 65\n")
    installed = {"PYTHONPATH": str(RELEASE / "site-check")}
    assert node.check(**installed)["status"] == "pass"
    node.change(nvml={"1.temperature0": 70})
    report = node.check(**installed)
    assert report["reason"].startswith("gpucheck: inspect GPU1 is at 70 C while idle, limit 65")
    assert report["reason"].endswith("[warm-idle]")


@pytest.mark.slurm
def test_reasons_comments_and_open_incidents_are_understood(make_cluster, tmp_path):
    shown = recorded("slurm/nodes.json")
    cluster = make_cluster(nodes=len(shown), hardware=None, hooks=False)
    shutil.copy(RELEASE / "config.toml", cluster.config)
    shutil.copy(RELEASE / "history.sqlite", cluster.state_dir)
    shutil.copytree(RELEASE / "node-state", cluster.state_dir / "nodes")
    for name, node in shown.items():
        if node["reason"]:
            cluster.drain(name, node["reason"])
        if node["comment"]:
            cluster.run("scontrol", "update", f"nodename={name}", f"comment={node['comment']}")

    status, expected = printed(cluster.gpucheck("status", "--json")), recorded("printed/status.json")
    assert_same(status["totals"], expected["totals"])
    assert_same(status["would_drain"], expected["would_drain"])
    rows = {row["node"]: row for row in status["nodes"]}
    for old in expected["nodes"]:
        keys = ["status", "action", "reason", "owner", "ours", "attempts"]
        if old["ours"]:
            keys.append("since")  # only the history knows it, as the drains above are new
        assert_same(rows[old["node"]], {"node": old["node"]} | {key: old[key] for key in keys})

    why = printed(cluster.gpucheck("why", "n4", "--json"))
    assert_same(why["events"], recorded("printed/why-n4.json")["events"])
    why_job = printed(cluster.gpucheck("why", "--job=8", "--json", env={"SLURMD_NODENAME": "n1"}))
    assert_same(why_job["events"], recorded("printed/why-job.json")["events"])

    cluster.control("stop", "n4")  # so the bundle has only the stored evidence
    cluster.gpucheck("bundle", "n4", "--output", tmp_path / "n4.tar.gz")
    with tarfile.open(tmp_path / "n4.tar.gz") as bundle:
        contents = b"".join(bundle.extractfile(file).read() for file in bundle if file.isfile())
    for gpu in recorded("snapshots/inventory/replay.json")["gpus"]:
        assert gpu["serial"].encode() in contents

    page = tmp_path / "report.html"
    done = cluster.gpucheck("report", "--since=2020-01-01", "--results", RELEASE / "scan", "--output", page)
    assert "row remap failed" in page.read_text(), done.stderr
    plan = cluster.gpucheck("scan", "--replay", RELEASE / "scan", "--nodes=n1", "--dry-run")
    assert plan.returncode == 0 and "bandwidth" in plan.stdout, plan.stderr
