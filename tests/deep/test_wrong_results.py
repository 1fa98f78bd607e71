"""Whom `compute` blames for a wrong result, and how the failing case comes back. The GPUs are simulated."""

import json

import pytest

from slurm_gpucheck.deep.checks.compute import wrong_results
from slurm_gpucheck.deep.checks.compute.load import data_seed
from slurm_gpucheck.deep.checks.compute.results import Case, ComputeResult, MatmulResult, UnitResult
from slurm_gpucheck.deep.gpu.sampler import Readings
from slurm_gpucheck.model.snapshot import Gpu

UNIT = UnitResult(cases=10, seconds=0.1, reached=132, digest="same")
MATMUL = MatmulResult((8, 8, 8), 10, 0.1, "same", 600, 0, (), error=0.001, tolerance=0.05)
EVERY_SM = tuple(range(132))
KEPT = Case("matmul", "bf16", 9, 40)


def result(unit=UNIT, matmul=MATMUL, replayed="same"):
    units, matmuls = {"fp32": unit}, {"bf16": matmul}
    return ComputeResult("bf16", matmuls, Readings(), 1, 132, units, [(KEPT, replayed)])


def found(*results):
    finished = [(Gpu(number, name="H100"), result) for number, result in enumerate(results)]
    return [(wrong.finding.status.value, wrong.finding.message) for wrong in wrong_results.find(finished)]


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (result(UNIT._replace(outvoted=[66])), "gives wrong results in unit fp32 of SM 66"),
        (result(UNIT._replace(inexact=EVERY_SM)), "gives wrong results in unit fp32 of 132 of its 132 SMs"),
        (result(UNIT._replace(undecided=True)), "gives results in unit fp32 that differ from SM to SM"),
        (result(matmul=MATMUL._replace(error=0.5)), "wrong bf16 product: error 0.5, allowed 0.05"),
    ],
)
@pytest.mark.parametrize("peers", [0, 3])
def test_a_gpu_is_blamed_alone_and_among_peers(faulty, message, peers):
    assert found(faulty, *[result()] * peers) == [("fail", f"GPU0 {message}")]
    assert found(*[result()] * (peers + 1)) == []


@pytest.mark.parametrize(
    "odd",
    [result(UNIT._replace(digest="x")), result(matmul=MATMUL._replace(digest="x")), result(replayed="x")],
)
def test_a_gpu_that_agrees_with_itself_is_blamed_only_by_a_majority(odd):
    assert [(status, text[:4]) for status, text in found(result(), odd, result())] == [("fail", "GPU1")]
    assert {status for status, _ in found(result(), odd)} == {"unknown"}


@pytest.mark.parametrize(
    "alike", [result(UNIT._replace(inexact=EVERY_SM)), result(matmul=MATMUL._replace(error=1))]
)
def test_a_reference_that_every_gpu_misses_blames_no_card(alike):
    assert [status for status, _ in found(alike, alike)] == ["unknown", "unknown"]


def test_an_sm_that_was_not_reached_is_no_pass():
    assert found(result(UNIT._replace(reached=131))) == [
        ("unknown", "GPU0 ran the SM test on only 131 of 132 SMs")
    ]


def test_the_failing_case_is_kept_and_replayed_first_until_the_card_is_swapped(make_node, simulated_cuda):
    node = make_node("h100-vm")
    uuid = node.node.nvml["0.uuid"]

    def compute(*options, bad_sm=""):
        env = simulated_cuda | {"SIMULATED_CUDA_BAD_SM": bad_sm}
        done = node.gpucheck("deep", "--json", "--checks=compute", "--duration=0.1", *options, **env)
        findings = [f for f in json.loads(done.stdout)["findings"] if f["check"] == "compute"]
        return {finding["status"]: finding for finding in findings}

    assert set(compute("--inject=bad-sm")) == {"fail"}
    first = compute(bad_sm=f"{uuid} special")
    assert set(first) == {"fail"}, "a planted fault must leave no record"
    assert "in unit special of SM 1" in first["fail"]["message"] and first["fail"]["action"] == "rma"

    seed = int(first["fail"]["evidence"][0].split()[-1])
    only_that_data = f"{uuid} special {data_seed(Case('unit', 'special', seed, 0))}"
    assert compute(bad_sm=only_that_data)["fail"]["evidence"] == first["fail"]["evidence"]

    right_this_time = compute()
    assert set(right_this_time) == {"pass", "warn"}
    assert "no later pass clears it" in right_this_time["warn"]["message"]

    node.change(nvml={"0.uuid": "GPU-new"})
    assert set(compute(bad_sm=only_that_data.replace(uuid, "GPU-new"))) == {"pass"}
