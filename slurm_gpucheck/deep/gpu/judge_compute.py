"""Judging `compute`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from slurm_gpucheck.checks.registry import fail, unknown, warn
from slurm_gpucheck.deep.gpu.speed import Verdicts, Yardstick
from slurm_gpucheck.model.results import Action, Finding, Measurement
from slurm_gpucheck.model.snapshot import Gpu

Results = Sequence[tuple[Gpu, dict[str, Any]]]
_HARDWARE_SLOWDOWNS = {0x80: "power brake", 0x40: "thermal slowdown", 0x8: "hardware slowdown"}
_SOFTWARE_THERMAL = 0x20


def judge(results: Results, yardstick: Yardstick) -> Verdicts:
    for gpu, result in results:
        yield from _correctness(gpu, result)
        yield from _under_load(gpu, result["load"])
    yield from _agreement(results)
    for name in dict.fromkeys(name for _, result in results for name in result["matmuls"]):
        figures = [(gpu, r["matmuls"][name]["tflops"]) for gpu, r in results if name in r["matmuls"]]
        tensor = any(result["tensor"] == name for _, result in results)
        yield from yardstick.judge(name, "TFLOP/s", figures, "tensor_tflops" if tensor else "")


def _correctness(gpu: Gpu, result: dict[str, Any]) -> Iterator[Finding]:
    for name, matmul in result["matmuls"].items():
        if matmul["error"] > matmul["tolerance"]:
            text = f"wrong {name} product: error {matmul['error']:.2g}, allowed {matmul['tolerance']:g}"
            yield fail(gpu, text, Action.RMA)
        if matmul["wrong"]:
            text = (
                f"wrong {name} product: {matmul['wrong']:,} word(s) changed in {matmul['products']:,} repeats"
            )
            yield fail(gpu, text, Action.RMA, *matmul["examples"])
    sms = result["sms"]
    if sms["wrong"]:
        yield fail(gpu, f"SM {','.join(map(str, sms['wrong']))} disagrees with the other SMs", Action.RMA)
    if sms["reached"] < sms["count"]:
        yield unknown(gpu, f"ran the SM test on only {sms['reached']} of {sms['count']} SMs")


def _agreement(results: Results) -> Iterator[Finding]:
    """Like cards run the same kernels on the same data."""
    groups: dict[tuple[Any, ...], list[tuple[Gpu, str]]] = defaultdict(list)
    for gpu, result in results:
        kind = gpu.name, result["sms"]["count"]
        groups["SM", kind].append((gpu, result["sms"]["digest"]))
        for name, matmul in result["matmuls"].items():
            groups[name, kind, tuple(matmul["shape"])].append((gpu, matmul["digest"]))
    for (name, *_), digests in groups.items():
        usual, votes = Counter(digest for _, digest in digests).most_common(1)[0]
        for gpu, digest in digests:
            if 2 * votes <= len(digests):
                yield unknown(gpu, f"and its peers differ in their {name} results, with no majority")
            elif digest != usual:
                yield fail(gpu, f"{name} result differs from that of {votes} other GPUs", Action.RMA)


def _under_load(gpu: Gpu, load: dict[str, list[int]]) -> Verdicts:
    for name, key, unit, scale in (
        ("clock", "clock_mhz", "MHz", 1),
        ("temperature", "temperature", "C", 1),
        ("power", "milliwatts", "W", 1000),
    ):
        if values := load.get(key):
            yield Measurement(name, (max if unit == "C" else median)(values) / scale, unit, gpu.address)
    reasons = load.get("reasons", [])

    def mostly(mask: int) -> bool:
        return 2 * sum(bool(reason & mask) for reason in reasons) > len(reasons)

    if cause := next((text for mask, text in _HARDWARE_SLOWDOWNS.items() if mostly(mask)), None):
        yield fail(gpu, f"{cause} under load", Action.INSPECT)
    elif mostly(_SOFTWARE_THERMAL):
        yield warn(gpu, "slows itself for heat under load", Action.INSPECT)
