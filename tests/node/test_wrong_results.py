"""What a simulated node remembers of a wrong result, and what makes it forget."""

import json

import pytest

GPU1 = "0000:2a:00.0"
LATCHES = "from slurm_gpucheck.node import latches"


@pytest.fixture
def node(make_node):
    node = make_node("a100-pcie")
    imports = "from slurm_gpucheck.node import wrong_results; from slurm_gpucheck.model.results import *"
    finding = f"Finding('compute', Status.FAIL, 'GPU1 is wrong', Action.RMA, {GPU1!r}, wrong_result=True)"
    node.check()
    assert node.evaluate(imports, f"wrong_results.latch([{finding}])") == []
    return node


def failed_checks(node):
    return [finding["check"] for finding in node.check()["findings"] if finding["status"] == "fail"]


def test_only_a_release_clears_it(node):
    node.evaluate(LATCHES, "latches.clear(latches.mark())")  # what follows a reset
    node.reboot()
    report = node.check()
    assert report["action"] == "rma" and report["reason"].endswith("GPU1 is wrong [wrong-result]")
    node.evaluate(LATCHES, "latches.clear()")
    assert failed_checks(node) == []


def test_it_follows_the_card(node):
    first, second = node.node.nvml["0.uuid"], node.node.nvml["1.uuid"]
    node.change(nvml={"0.uuid": second, "1.uuid": first})
    assert failed_checks(node) == ["wrong-result"]
    node.change(nvml={"0.uuid": "GPU-a-new-card"})
    assert failed_checks(node) == []


def test_a_damaged_record_still_counts(node):
    (path,) = node.folder.rglob("wrong-results.json")
    path.write_text("{")
    assert failed_checks(node) == ["wrong-result"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "is_wrong"), [("bit-flip", True), ("wrong-product", True), ("bad-copy", True), ("slow", False)]
)
def test_a_planted_fault_is_reported_as_a_real_one_and_is_not_latched(
    make_node, simulated_cuda, fault, is_wrong
):
    node = make_node("a100-pcie")
    done = node.gpucheck(
        "deep", "--json", "--duration=0.1", "--gpus=1,2", f"--inject={fault}", **simulated_cuda
    )
    report = json.loads(done.stdout)
    assert report["status"] == "fail" and ("wrong-result" in report["reason"]) == is_wrong
    assert failed_checks(node) == []
