"""What release 719cc9f stored opens whole. The expected values are what that release printed."""

import json
import shutil

import pytest

from slurm_gpucheck.history.store import History
from slurm_gpucheck.remote import codec
from tests.released.recorded import Release, assert_same, faults, printed

RELEASE = Release("719cc9f")


def assert_judged_as_then(node, name, as_node):
    for _ in ("as the release wrote its state", "as this release saved it"):
        report = node.check(SLURMD_NODENAME=as_node)
        assert faults(report) == faults(RELEASE.json(f"printed/check-{name}.json"))


def tray_with_state(make_node, name):
    node = make_node("gb200")
    folder = RELEASE.restore_state(node, name)
    cards = json.loads((folder / "state.json").read_text())["cards"].values()
    node.change(nvml={f"{index}.uuid": uuid for index, (_, _, uuid, *_) in enumerate(cards)})
    return node


def test_a_wrong_result_still_fails_its_node(make_node):
    assert_judged_as_then(tray_with_state(make_node, "n5"), "n5", as_node="n5")


def test_the_xids_of_a_switch_fault_stay_latched(make_node):
    node = tray_with_state(make_node, "n1")
    node.change(nvml={"*.nvlink1[45]": 0})
    assert_judged_as_then(node, "n1", as_node="n1")


def test_an_error_that_an_amd_gpu_logged_stays_latched(make_node):
    node = make_node("mi300x")
    shutil.copytree(RELEASE.folder / "node-state/amd", node.state_dir / "nodes/n1")
    assert_judged_as_then(node, "amd", as_node="n1")


def test_a_kept_case_is_still_replayed_first(make_node, simulated_cuda):
    node = make_node("h100-vm")
    shutil.copytree(RELEASE.folder / "wrong-results", node.state_dir / "wrong-results")
    done = node.gpucheck("deep", "--json", "--checks=compute", "--duration=0.1", **simulated_cuda)
    (reminder,) = (finding for finding in printed(done)["findings"] if finding["status"] == "warn")
    case = RELEASE.json("printed/deep.json")["findings"][0]["evidence"][0]
    assert reminder["evidence"][0] == f"{case}: replayed first"


def test_each_open_incident_keeps_every_field(tmp_path):
    history = History(shutil.copy(RELEASE.folder / "history.sqlite", tmp_path))
    incidents = {name: codec.encode(incident) for name, incident in history.incidents().items()}
    assert_same(incidents, RELEASE.json("printed/incidents.json"))
    assert len(incidents) == 5


@pytest.mark.slurm
def test_the_reasons_of_a_rack_incident_and_a_wrong_result_are_understood(make_cluster):
    status = printed(RELEASE.cluster(make_cluster).gpucheck("status", "--json"))
    expected = RELEASE.json("printed/status.json")
    for key in ("totals", "racks", "rack_incidents"):
        assert_same(status[key], expected[key])
    keys = ("node", "status", "action", "findings", "owner", "ours", "attempts", "owed", "stage", "since")
    for new, old in zip(status["nodes"], expected["nodes"], strict=True):
        assert_same(new, {key: old[key] for key in keys})
