"""Judging GPU figures. The speeds are those recorded on one real H200; a node of eight is made up of them."""

import itertools

import pytest

from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.deep.gpu import measure
from slurm_gpucheck.deep.gpu.judge import judge
from slurm_gpucheck.probes.snapshot import Gpu

TFLOPS = {"bf16": 670.6, "tf32": 346.9, "fp32": 49.8, "fp64": 52.6, "fp8": 1238.9}
RIGHT = {"wrong": 0, "examples": []}


def healthy():
    matmul = RIGHT | {"shape": [8192] * 3, "products": 2500, "digest": "d", "error": 0.001, "tolerance": 0.01}
    load = {"pcie_generation": [1, 5], "reasons": [4, 4, 4]}  # at its power cap, as a healthy card is
    return {
        "start": {},
        "memory": RIGHT | {"free": 149.6e9, "tested": 148.1e9, "patterns": 4, "gbytes": 4232.4},
        "compute": {
            "tensor": "bf16",
            "matmuls": {name: matmul | {"tflops": speed} for name, speed in TFLOPS.items()},
            "sms": {"count": 132, "reached": 132, "digest": "d", "wrong": []},
            "load": load,
        },
        "hbm": RIGHT | {"gbytes": 4232.4},
        "host": RIGHT | {"from_host": 55.2, "to_host": 55.1, "load": dict(load)},
    }


def verdicts(count=8, path="", value=None, copy=lambda source, target: 370, profile=None, **card):
    """The last GPU has `value` at `path`."""
    gpus = [
        measure.Tested(Gpu(number, f"gpu{number}", name="NVIDIA H200", **card), healthy())
        for number in range(count)
    ]
    if path:
        table, (*keys, last) = gpus[-1].results, path.split(".")
        for key in keys:
            table = table[key]
        table[last] = value
    pairs = [
        RIGHT | {"from": a, "to": b, "gbytes": copy(a, b)} for a, b in itertools.permutations(range(count), 2)
    ]
    findings, _ = judge(
        measure.Measured(gpus, pairs), ("memory", "compute", "bandwidth"), Profile(profile), 20
    )
    return [(f.check, f.status.value, f.device) for f in findings if f.status != "pass"]


@pytest.mark.parametrize("count", [1, 8])
def test_the_recorded_speeds_pass_with_the_shipped_floors(count):
    assert verdicts(count) == []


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


def test_a_lone_gpu_is_held_to_its_models_floor_or_its_profiles():
    slow = ("compute.matmuls.bf16.tflops", 181)  # as recorded with `--inject slow`
    assert verdicts(1, *slow) == [("compute", "fail", "gpu0")]
    assert verdicts(1, *slow, power_limit=300, power_default=700) == []
    assert verdicts(1, profile={"floors": {"tensor_tflops": 700}}) == [("compute", "fail", "gpu0")]
    assert verdicts(1, profile={"pcie_generation": 6}) == [("bandwidth", "fail", "gpu0")]


def test_a_slow_row_and_column_blame_that_gpu_and_one_slow_pair_blames_none():
    assert verdicts(copy=lambda *pair: 90 if 3 in pair else 370) == [("bandwidth", "fail", "gpu3")]
    assert verdicts(copy=lambda *pair: 90 if pair == (1, 2) else 370) == [("bandwidth", "warn", "gpu1")]
