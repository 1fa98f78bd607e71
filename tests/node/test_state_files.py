"""A node's state and config when they are damaged, full or mistyped."""

import json
import os
import stat

import pytest

XID_79 = "NVRM: Xid (PCI:0000:2a:00): 79, GPU has fallen off the bus."
WRAPPED = {"dev/kmsg": "6,90000,1,-;all else is overwritten"}
NO_SLURM = '[slurm]\nbin_dir = "/nowhere"\n'
LATCHES = "from slurm_gpucheck.node import latches"


@pytest.fixture
def node(make_node):
    return make_node("t4")


def test_a_latched_fault_survives_a_damaged_state_and_a_wrapped_log(node):
    node.check()
    node.log(XID_79)
    node.check()
    node.change(files=WRAPPED)
    (node.state_dir / "nodes/n1/state.json").write_text("{")
    assert "Xid 79" in node.check()["reason"]


def test_with_every_copy_damaged_no_test_returns_the_node_until_it_is_released(node):
    node.check()
    node.change(files=WRAPPED)
    for file in node.state_dir.glob("nodes/n1/*.json"):
        file.write_text("{")
    node.check()
    imports = "from slurm_gpucheck import config; from slurm_gpucheck.node import fast_checks"
    test = "fast_checks.run_checks(config.load(), 'deep').report.reason"
    assert "may have been forgotten" in node.evaluate(imports, test)
    assert node.gpucheck("check", "--clear").returncode == 0
    assert node.evaluate(imports, test) == ""


def test_a_cursor_beyond_the_log_hides_nothing(node):
    node.check()
    file = node.state_dir / "nodes/n1/state.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"cursor": 10**9}))
    node.log(XID_79)
    assert "Xid 79" in node.check()["reason"]


def test_a_gpu_reset_forgives_no_fault_of_the_host(node):
    node.log(XID_79, "nvme nvme4: Disabling device after reset failure: -19")
    node.evaluate(LATCHES, "latches.clear(latches.mark())")
    assert [finding["check"] for finding in node.check()["findings"]] == ["disk"]


def test_with_an_unwritable_folder_faults_still_drain_and_repairs_still_count(node):
    (node.state_dir / "nodes").write_text("not a folder")
    node.log(XID_79)
    node.evaluate(LATCHES, "latches.clear()")
    assert [(f["check"], f["status"]) for f in node.check()["findings"]] == [("node-state", "warn")]
    node.change(nvml={"1.clock_reasons": 0x88})
    assert [node.check()["status"] for _ in range(3)] == ["warn", "warn", "fail"]


def test_with_nowhere_to_write_a_lasting_signal_is_confirmed_at_once(node):
    (node.state_dir / "nodes").write_text("not a folder")
    node.change(nvml={"1.clock_reasons": 0x88}, files={"run": "not a folder"})
    assert "power brake is on" in node.check()["reason"] and node.check()["status"] == "fail"


def test_modes_do_not_follow_a_loose_umask(node):
    node.configure(NO_SLURM)
    node.log(XID_79)
    node.hook("periodic", before=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    modes = {path.name: stat.S_IMODE(os.stat(path).st_mode) for path in node.state_dir.rglob("*")}
    assert {modes.pop("nodes"), modes.pop("n1")} == {0o755}
    assert {mode for name, mode in modes.items() if name.endswith(".json")} == {0o600}


@pytest.mark.parametrize("slip", ["debounse = 2", "[checks.xdi]", "[", '[profiles.p]\nhosts = "n[1-"'])
def test_hooks_go_on_with_the_last_config_that_loaded(node, slip):
    node.configure(f'{NO_SLURM}[xid]\n79 = "rma"\n')
    assert node.hook("prolog").stdout == ""
    node.configure(slip)
    node.log(XID_79)
    said = node.hook("prolog").stdout
    assert f"last config that loaded: {node.config}" in said and "fail: GPU1 Xid 79" in said
    assert '"action":"rma"' in (node.state_dir / "nodes/n1/journal.json").read_text()
