"""Judging GPU figures, as `benchmarks/gpu.py --record` saved them on real cards.

A node of eight is made up of one card's runs, and the copies between its GPUs are invented.
"""

import itertools
import json
from pathlib import Path

import pytest

from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.deep.gpu import measure
from slurm_gpucheck.deep.gpu.judge import judge
from slurm_gpucheck.deep.suite import GPU_CHECKS
from slurm_gpucheck.model.snapshot import Gpu

RIGHT = {"wrong": 0, "examples": []}
HEALTHY = [f"healthy {number}" for number in range(1, 6)]
each_card = pytest.mark.parametrize("card", ["h100", "h200"])


def recorded(card, runs, **settings):
    """A GPU for each of those runs. Each is parsed anew, so that a test can change one alone."""
    lines = Path(__file__).with_name("recorded").joinpath(f"{card}.jsonl").read_text().splitlines()
    by_name = {json.loads(line)["run"]: line for line in lines}
    return [
        measure.Tested(Gpu(number, f"gpu{number}", name=run["model"], **settings), run["results"])
        for number, run in enumerate(json.loads(by_name[name]) for name in runs)
    ]


def judged(gpus, checks=GPU_CHECKS, copy=lambda source, target: 370, profile=None):
    ends = itertools.permutations(range(len(gpus)), 2)
    pairs = [RIGHT | {"from": a, "to": b, "gbytes": copy(a, b)} for a, b in ends]
    findings, _ = judge(measure.Measured(gpus, pairs), checks, Profile(profile), 20)
    return [(f.check, f.status.value, f.device) for f in findings if f.status != "pass"]


def verdicts(count=8, path="", value=None, **more):
    """Of healthy H200s, the last of which has `value` at `path`."""
    gpus = recorded("h200", (HEALTHY * 2)[:count])
    if path:
        table, (*keys, last) = gpus[-1].results, path.split(".")
        for key in keys:
            table = table[key]
        table[last] = value
    return judged(gpus, **more)


@each_card
@pytest.mark.parametrize("runs", [*([run] for run in HEALTHY), HEALTHY], ids=[*HEALTHY, "as peers"])
def test_healthy_runs_pass_with_the_shipped_floors(card, runs):
    assert judged(recorded(card, runs)) == []


@each_card
@pytest.mark.parametrize("peers", [[], HEALTHY], ids=["alone", "among peers"])
@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("bit-flip", "memory"),
        ("wrong-product", "compute"),
        ("bad-sm", "compute"),
        ("slow", "compute"),
        ("bad-copy", "bandwidth"),
    ],
)
def test_each_planted_fault_fails_its_own_gpu_and_no_other(card, peers, fault, check):
    assert set(judged(recorded(card, [fault, *peers]), [check])) == {(check, "fail", "gpu0")}


@pytest.mark.parametrize(
    ("path", "value", "check", "status"),
    [
        ("compute.matmuls.bf16.tflops", 500, "compute", "fail"),
        ("compute.matmuls.fp64.tflops", 17, "compute", "fail"),
        ("compute.matmuls.fp8.digest", "other", "compute", "fail"),
        ("compute.matmuls.tf32.error", 0.5, "compute", "fail"),
        ("compute.sms.wrong", [66], "compute", "fail"),
        ("compute.sms.reached", 100, "compute", "unknown"),
        ("compute.load.reasons", [0x80, 0x80, 4], "compute", "fail"),
        ("compute.load.reasons", [0x20, 0x20, 4], "compute", "warn"),
        ("memory.gbytes", 3000, "memory", "fail"),
        ("memory.tested", 100e9, "memory", "unknown"),
        ("host.to_host", 27, "bandwidth", "fail"),
        ("host.load.pcie_generation", [1, 4], "bandwidth", "warn"),
    ],
)
def test_the_odd_gpu_of_eight_is_the_only_one_named(path, value, check, status):
    assert verdicts(8, path, value) == [(check, status, "gpu7")]


@pytest.mark.parametrize("count", [1, 8])
def test_a_link_that_wakes_from_idle_passes(count):
    assert verdicts(count, "host.load.pcie_generation", [1, 5]) == []


def test_a_lone_gpus_floor_follows_its_power_limit_or_its_profile():
    assert verdicts(1, "compute.matmuls.bf16.tflops", 181) == [("compute", "fail", "gpu0")]
    assert judged(recorded("h200", ["slow"], power_limit=300, power_default=700), ["compute"]) == []
    assert verdicts(1, profile={"floors": {"tensor_tflops": 700}}) == [("compute", "fail", "gpu0")]
    assert verdicts(1, profile={"pcie_generation": 6}) == [("bandwidth", "fail", "gpu0")]


def test_a_slow_row_and_column_blame_that_gpu_and_one_slow_pair_blames_none():
    assert verdicts(copy=lambda *pair: 90 if 3 in pair else 370) == [("bandwidth", "fail", "gpu3")]
    assert verdicts(copy=lambda *pair: 90 if pair == (1, 2) else 370) == [("bandwidth", "warn", "gpu1")]
