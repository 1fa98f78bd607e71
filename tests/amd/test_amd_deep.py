"""Deep checks on a simulated MI300X node: the real PyTorch computes on the CPU, and a script plays rvs."""

import json
import os
from pathlib import Path

import pytest

from slurm_gpucheck.demo.simulated import amd
from tests.support.node import SimulatedNode
from tests.support.tool_output import rvs

SIMULATED_TORCH = {"PYTHONPATH": str(Path(__file__).parents[1] / "support/simulated_torch")}
FAST, SLOW = "GFLOPS 650000 Target GFLOPS: 581000 met: TRUE", "GFLOPS 300000 Target GFLOPS: 581000 met: FALSE"
READ = "from slurm_gpucheck import config; from slurm_gpucheck.node.fast_checks import read_node"


@pytest.fixture
def node(make_node):
    return make_node("mi300x")


def deep(node, *options, **env):
    return json.loads(node.gpucheck("deep", "--json", "--duration=0.1", *options, **env).stdout)


def test_without_pytorch_for_rocm_the_checks_say_what_to_install(node, simulated_cuda):
    """CuPy is there, and is not used."""
    (finding,) = deep(node, "--checks=memory", **simulated_cuda)["findings"]
    assert finding["status"] == "unknown" and "PyTorch for ROCm is not installed" in finding["message"]


@pytest.mark.slow
def test_the_suite_passes_through_pytorch(node):
    report = deep(node, "--checks=memory,compute,bandwidth", "--gpus=3", **SIMULATED_TORCH)
    assert [finding["status"] for finding in report["findings"]] == ["pass"] * 3, report["findings"]
    assert {"bf16", "power", "temperature"} <= {measurement["name"] for measurement in report["measurements"]}


@pytest.mark.slow
def test_a_wrong_case_is_kept_and_runs_first_in_the_next_test(node):
    trouble = {"SIMULATED_TORCH_TROUBLE": "all _int_mm off-by-one"}
    assert deep(node, "--checks=compute", "--gpus=3", **SIMULATED_TORCH | trouble)["action"] == "rma"
    findings = deep(node, "--checks=compute", "--gpus=3", **SIMULATED_TORCH)["findings"]
    assert "case 0 of the int8 matmul test" in str(findings) and "replayed first" in str(findings)


@pytest.mark.slow
def test_a_job_loads_only_its_own_partition(tmp_path, nvml_library):
    node = SimulatedNode(tmp_path, nvml_library, "mi300x")
    node.node = amd.instinct(("CPX",) * 8)
    node.change()
    job = {"SLURM_JOB_ID": "8", "ROCR_VISIBLE_DEVICES": "10"}
    report = deep(node, "--checks=bandwidth", **SIMULATED_TORCH | job)
    assert report["status"] == "pass" and "GPU1 as 1 part" in report["findings"][0]["message"], report
    assert [key.partition(" ")[2] for key in report["raw"]["gpus"]] == ["partition renderD138"]


@pytest.mark.parametrize(
    ("lines", "code", "status", "words"),
    [
        ([FAST], 0, "pass", "passed on 2 GPUs"),
        ([SLOW], 0, "fail", "GPU2 reached 300,000 GFLOP/s"),
        pytest.param([], 0, "unknown", "GPU2 was not tested", marks=pytest.mark.slow),
        pytest.param([FAST], 139, "unknown", "did not end well", marks=pytest.mark.slow),
    ],
)
def test_rvs_must_give_each_gpu_a_verdict(node, tmp_path, lines, code, status, words):
    (first,), (second,) = node.evaluate(READ, "[gpu.tool_ids for gpu in read_node(config.load()).gpus[1:3]]")
    file = tmp_path / "share/rocm-validation-suite/conf/MI300X/gst_single.conf"
    file.parent.mkdir(parents=True)
    file.write_text(rvs({first: [FAST], second: lines}))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/rvs").write_text(f'#!/bin/sh\n[ "$6" = {first},{second} ] && cat "$2"\nexit {code}\n')
    (tmp_path / "bin/rvs").chmod(0o755)
    report = deep(node, "--checks=rvs", "--gpus=1,2", PATH=f"{tmp_path}/bin:{os.environ['PATH']}")
    assert report["status"] == status and words in str(report["findings"])
