"""What release 719cc9f stored opens whole. The expected values are what that release printed."""

import json
import shutil

import pytest

from tests.released.recorded import Release, assert_same, printed

RELEASE = Release("719cc9f")


def tray_with_state(make_node, name):
    node = make_node("gb200")
    folder = RELEASE.restore_state(node, name)
    cards = json.loads((folder / "state.json").read_text())["cards"].values()
    node.change(nvml={f"{index}.uuid": uuid for index, (_, _, uuid, *_) in enumerate(cards)})
    return node


def test_a_wrong_result_still_fails_its_node(make_node):
    RELEASE.assert_judged_as_then(tray_with_state(make_node, "n5"), "n5")


def test_the_xids_of_a_switch_fault_stay_latched(make_node):
    node = tray_with_state(make_node, "n1")
    node.change(nvml={"*.nvlink1[45]": 0})
    RELEASE.assert_judged_as_then(node, "n1")


def test_an_error_that_an_amd_gpu_logged_stays_latched(make_node):
    node = make_node("mi300x")
    shutil.copytree(RELEASE.folder / "node-state/amd", node.state_dir / "nodes/n1")
    RELEASE.assert_judged_as_then(node, "amd", as_node="n1")


def test_a_kept_case_is_still_replayed_first(make_node, simulated_cuda):
    node = make_node("h100-vm")
    shutil.copytree(RELEASE.folder / "wrong-results", node.state_dir / "wrong-results")
    done = node.gpucheck("deep", "--json", "--checks=compute", "--duration=0.1", **simulated_cuda)
    (reminder,) = (finding for finding in printed(done)["findings"] if finding["status"] == "warn")
    case = RELEASE.json("printed/deep.json")["findings"][0]["evidence"][0]
    assert reminder["evidence"][0] == f"{case}: replayed first"


def test_each_open_incident_keeps_every_field(tmp_path):
    incidents = RELEASE.assert_incidents_as_then(tmp_path)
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
