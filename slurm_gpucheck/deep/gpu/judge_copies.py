"""Judging `memory` and `bandwidth`."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_high
from typing import Any

from slurm_gpucheck.checks.registry import fail, unknown, warn
from slurm_gpucheck.deep.gpu.judge_compute import Results
from slurm_gpucheck.deep.gpu.speed import Verdicts, Yardstick
from slurm_gpucheck.model.results import Action, Measurement
from slurm_gpucheck.model.snapshot import Gpu

_LEAST_COVERAGE = 0.95
_SLOW_PAIR = 0.4  # one link beside two is half the speed by design


def memory(results: Results, yardstick: Yardstick) -> Verdicts:
    for gpu, result in results:
        yield Measurement("memory_tested", result["tested"] / 1e9, "GB", gpu.address)
        yield Measurement(
            "memory_coverage", 100 * (share := result["tested"] / result["free"]), "%", gpu.address
        )
        if result["wrong"]:
            first = result["examples"][0].partition(":")[0]
            text = f"memory has {result['wrong']:,} bad word(s), the first at {first}"
            yield fail(gpu, text, Action.RMA, *result["examples"])
        elif share < _LEAST_COVERAGE:
            yield unknown(gpu, f"gave only {share:.0%} of its free memory to the test")
    yield from yardstick.judge(
        "memory_bandwidth", "GB/s", [(g, r["gbytes"]) for g, r in results], "hbm_gbytes"
    )


def copies(hbm: Results, host: Results, yardstick: Yardstick) -> Verdicts:
    for results, where, action in (
        (hbm, "within its memory", Action.RMA),
        (host, "to the host and back", Action.INSPECT),
    ):
        for gpu, result in results:
            if result["wrong"]:
                yield fail(
                    gpu, f"spoilt {result['wrong']:,} word(s) in a copy {where}", action, *result["examples"]
                )
    yield from yardstick.judge("hbm", "GB/s", [(gpu, r["gbytes"]) for gpu, r in hbm], "hbm_gbytes")
    for name, key in (("host_to_device", "from_host"), ("device_to_host", "to_host")):
        yield from yardstick.judge(name, "GB/s", [(gpu, r[key]) for gpu, r in host], "host_device_gbytes")


def pcie(results: Results, expected: int) -> Verdicts:
    """An idle link drops its generation, so only the best reading under load counts."""
    best = [(gpu, max(seen)) for gpu, result in results if (seen := result["load"].get("pcie_generation"))]
    for gpu, generation in best:
        yield Measurement("pcie_generation", generation, "", gpu.address)
        peers = max(other for peer, other in best if peer.name == gpu.name)
        if generation < expected:
            yield fail(gpu, f"runs PCIe Gen{generation} under load, expected Gen{expected}", Action.INSPECT)
        elif generation < peers:
            yield warn(gpu, f"runs PCIe Gen{generation} under load, its peers Gen{peers}", Action.INSPECT)


def matrix(gpus: Sequence[Gpu], pairs: Sequence[dict[str, Any]], yardstick: Yardstick) -> Verdicts:
    """A GPU's figure is the median of its row and column, which one slow peer does not move."""
    by_number = {gpu.number: gpu for gpu in gpus}
    speeds = {n: [p["gbytes"] for p in pairs if n in (p["from"], p["to"])] for n in by_number}
    usual = {number: median_high(values) for number, values in speeds.items() if values}
    for links in {sum(gpu.nvlinks) for gpu in gpus}:  # a card without a bridge is slower by design
        figures = [(by_number[n], value) for n, value in usual.items() if sum(by_number[n].nvlinks) == links]
        yield from yardstick.judge("peer_copy", "GB/s", figures, "peer_gbytes")
    spoilt = [pair for pair in pairs if pair["wrong"]]
    involved = Counter(pair[end] for pair in spoilt for end in ("to", "from"))
    for number, count in involved.most_common(1):
        routes = [f"GPU{pair['from']} to GPU{pair['to']}: {pair['examples'][0]}" for pair in spoilt]
        yield fail(by_number[number], f"spoilt data in {count} copy(s) between GPUs", Action.INSPECT, *routes)
    for pair in pairs:
        if pair["gbytes"] < _SLOW_PAIR * (expected := min(usual[pair["from"]], usual[pair["to"]])):
            text = (
                f"to GPU{pair['to']} alone is slow: {pair['gbytes']:,.0f} GB/s, other pairs {expected:,.0f}"
            )
            yield warn(by_number[pair["from"]], text, Action.INSPECT)
