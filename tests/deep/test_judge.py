"""Judging GPU figures, as `benchmarks/gpu.py --record` saved them on real cards.

The H200's are from before the tests of single units. A node of eight is made up of one card's runs, and the
copies between its GPUs are invented.
"""

import itertools
import json
from pathlib import Path

import pytest

from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.deep.checks import memory
from slurm_gpucheck.deep.checks.bandwidth.judge import Peers
from slurm_gpucheck.deep.checks.bandwidth.judge import judge as judge_bandwidth
from slurm_gpucheck.deep.checks.bandwidth.results import HostCopies, MemoryCopies, PeerCopy
from slurm_gpucheck.deep.checks.compute.judge import judge as judge_compute
from slurm_gpucheck.deep.checks.compute.results import ComputeResult
from slurm_gpucheck.deep.checks.memory.results import MemoryResult
from slurm_gpucheck.deep.gpu.results import GpuResults
from slurm_gpucheck.deep.gpu.speed import SpeedJudge
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.remote import codec

GPU_CHECKS = ("memory", "compute", "bandwidth")
HEALTHY = [f"healthy {number}" for number in range(1, 6)]
each_card = pytest.mark.parametrize("card", ["h100", "h200"])


def recorded(card, runs, **settings):
    """A GPU for each of those runs. Each is parsed anew, so that a test can change one alone."""
    lines = Path(__file__).with_name("recorded").joinpath(f"{card}.jsonl").read_text().splitlines()
    by_name = {json.loads(line)["run"]: line for line in lines}
    return [
        (Gpu(number, f"gpu{number}", name=run["model"], **settings), run["results"])
        for number, run in enumerate(json.loads(by_name[name]) for name in runs)
    ]


def judged(gpus, checks=GPU_CHECKS, copy=lambda source, target: 370, profile=None, on_switch=False):
    """`copy` gives None for a pair with no direct access."""
    profile, numbers = Profile(profile), range(len(gpus))
    speeds = SpeedJudge(profile.floors, 20)
    copies = [PeerCopy(*ends, copy(*ends)) for ends in itertools.permutations(numbers, 2) if copy(*ends)]
    peers = Peers([gpu for gpu, _ in gpus], copies, numbers if on_switch else ())

    def results(test, kind):
        return GpuResults([(gpu, codec.decode(kind, tests[test])) for gpu, tests in gpus])

    judges = {
        "memory": lambda: memory.judge(results("memory", MemoryResult), speeds),
        "compute": lambda: judge_compute(results("compute", ComputeResult), speeds),
        "bandwidth": lambda: judge_bandwidth(
            results("hbm", MemoryCopies), results("host", HostCopies), peers, speeds, profile.pcie_generation
        ),
    }
    found = [(check, f.status.value, f.device) for check in checks for f in judges[check]().findings]
    return [verdict for verdict in found if verdict[1] != "pass"]


def verdicts(count=8, path="", value=None, **more):
    """Of healthy H200s, the last of which has `value` at `path`."""
    gpus = recorded("h200", (HEALTHY * 2)[:count])
    if path:
        table, (*keys, last) = gpus[-1][1], path.split(".")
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
        ("slow", "compute"),
        ("bad-copy", "bandwidth"),
    ],
)
def test_each_planted_fault_fails_its_own_gpu_and_no_other(card, peers, fault, check):
    assert set(judged(recorded(card, [fault, *peers]), [check])) == {(check, "fail", "gpu0")}


@pytest.mark.parametrize("peers", [[], HEALTHY], ids=["alone", "among peers"])
def test_a_planted_bad_sm_fails_its_own_gpu_and_no_other(peers):
    assert set(judged(recorded("h100", ["bad-sm", *peers]), ["compute"])) == {("compute", "fail", "gpu0")}


@pytest.mark.parametrize(
    ("path", "value", "check", "status"),
    [
        ("compute.matmuls.bf16.tflops", 500, "compute", "fail"),
        ("compute.matmuls.fp64.tflops", 17, "compute", "fail"),
        ("compute.matmuls.fp8.digest", "other", "compute", "fail"),
        ("compute.matmuls.tf32.error", 0.5, "compute", "fail"),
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


def test_only_on_nvswitches_must_every_pair_have_direct_access():
    def without_gpu3(*pair):
        return None if 3 in pair else 370

    assert verdicts(on_switch=True) == []
    assert verdicts(copy=without_gpu3, on_switch=True) == [("bandwidth", "fail", "gpu3")]
    assert verdicts(copy=lambda *pair: None, on_switch=True) == [("bandwidth", "fail", None)]
    assert verdicts(copy=without_gpu3) == verdicts(copy=lambda *pair: None) == []


@pytest.mark.parametrize(("speed", "status"), [(35, "warn"), (20, "fail")])
def test_with_no_numa_facts_a_host_copy_fails_only_below_half_its_peers(speed, status):
    gpus = recorded("h200", HEALTHY)
    for _, tests in gpus:
        tests["host"]["near"] = False
    gpus[2][1]["host"]["to_host"] = speed
    assert judged(gpus) == [("bandwidth", status, "gpu2")]


@pytest.mark.parametrize(
    ("model", "floor"),
    [
        ("NVIDIA A100-SXM4-40GB", 850),
        ("NVIDIA A100 80GB PCIe", 850),
        ("A100-PCIE-40GB", 850),
        ("NVIDIA H100 80GB HBM3", 2000),
        ("NVIDIA H100 PCIe", 1000),
        ("NVIDIA H200", 2600),
        ("NVIDIA H200 NVL", 2000),
        ("NVIDIA GH200 480GB", 2000),
        ("NVIDIA B200", 2500),
        ("NVIDIA GB200", 2500),
        ("NVIDIA RTX A1000", 0),
        ("NVIDIA RTX A1000 Laptop GPU", 0),
        ("GRID A100-4C", 0),
        ("GRID A100D-3-40C", 0),
        ("NVIDIA H100-10C", 0),
        ("NVIDIA H100-1-10CME", 0),
        ("NVIDIA H100XM-80C", 0),
    ],
)
def test_a_models_floors_are_only_for_whole_cards_of_that_model(model, floor):
    assert SpeedJudge(Profile().floors, 20).floor(Gpu(0, name=model), "hbm_gbytes") == floor
