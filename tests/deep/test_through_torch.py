"""The GPU checks without CuPy: the real PyTorch computes on the CPU, under simulated GPUs."""

import json
from importlib.metadata import version
from pathlib import Path

import pytest

GPU1, GPU2 = "0000:2a:00.0", "0000:3a:00.0"
SIMULATED_TORCH = {"PYTHONPATH": str(Path(__file__).parents[1] / "support/simulated_torch")}


@pytest.fixture
def node(make_node):
    return make_node("a100-pcie")


def deep(node, *options, trouble="- - -"):
    env = SIMULATED_TORCH | {"SIMULATED_TORCH_TROUBLE": trouble}
    return json.loads(node.gpucheck("deep", "--json", "--duration=0.1", *options, **env).stdout)


def failures(report):
    return [(f["check"], f["device"], f["message"]) for f in report["findings"] if f["status"] == "fail"]


def test_a_healthy_gpu_passes_and_the_pass_names_the_library(node):
    report = deep(node, "--checks=memory,compute,bandwidth", "--gpus=1")
    assert [finding["status"] for finding in report["findings"]] == ["pass"] * 3, report["findings"]
    assert all(finding["message"].endswith("through PyTorch") for finding in report["findings"])
    measured = {measurement["name"] for measurement in report["measurements"]}
    assert {"bf16", "fp16", "tf32", "fp32", "fp64", "hbm", "host_to_device", "power"} <= measured
    if not version("torch").startswith("2.3."):  # which multiplies integers only on a real GPU
        assert "int8" in measured


@pytest.mark.slow
def test_two_healthy_gpus_agree_and_copy_to_each_other(node):
    report = deep(node, "--checks=compute,bandwidth", "--gpus=1,2")
    assert report["status"] == "pass" and len(report["raw"]["pairs"]) == 2


@pytest.mark.slow
def test_a_soak_has_more_patterns_and_a_hold(node):
    report = deep(node, "--checks=memory", "--level=full", "--gpus=1")
    memory = report["raw"]["gpus"][GPU1]["memory"]
    assert report["status"] == "pass" and memory["patterns"] > 70 and memory["held"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ("bit-flip", "memory", "1 bad word, the first at offset 0x100000"),
        ("wrong-product", "compute", "wrong bf16 product"),
        ("bad-copy", "bandwidth", "to the host and back"),
        ("slow", "compute", "is slow: bf16"),
        ("slow", "bandwidth", "is slow: hbm"),
    ],
)
def test_a_planted_fault_is_laid_on_its_gpu_alone(node, fault, check, words):
    found = failures(deep(node, f"--checks={check}", "--gpus=1,2", f"--inject={fault}:2"))
    assert {failure[:2] for failure in found} == {(check, GPU2)}
    assert words in found[0][2]


def test_a_lone_gpu_that_is_always_wrong_in_the_last_bit_is_caught_by_the_exact_products(node):
    found = failures(deep(node, "--checks=compute", "--gpus=1", trouble="all mm off-by-one"))
    wrong = " ".join(message for _, _, message in found)
    assert all(f"wrong {name} product" in wrong for name in ("tf32", "fp32", "fp64"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "status"),
    [("HIP error: uncorrectable ECC error encountered", "fail"), ("no kernel image is available", "unknown")],
)
def test_only_an_error_of_the_hardware_blames_a_lone_gpu(node, words, status):
    assert deep(node, "--checks=compute", "--gpus=1", trouble=f"all mm {words}")["status"] == status


def test_a_fault_that_needs_our_own_kernels_is_refused(node):
    assert "needs CuPy" in deep(node, "--checks=compute", "--inject=bad-sm")["error"]
