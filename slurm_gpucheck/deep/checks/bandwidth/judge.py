"""Judging `bandwidth`. Pure, so it is tested on recorded figures."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from statistics import median_high
from typing import NamedTuple

from slurm_gpucheck.checks.registry import fail, unknown, warn
from slurm_gpucheck.deep.checks.bandwidth.results import HostCopies, MemoryCopies, PeerCopy
from slurm_gpucheck.deep.gpu.results import START, GpuResults, Stop
from slurm_gpucheck.deep.gpu.speed import SpeedJudge, judge_pcie
from slurm_gpucheck.deep.result import DeepResult, Verdicts, wrong_result
from slurm_gpucheck.model.results import Action, Finding
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.model.text import counted

_SLOW_PAIR = 0.4  # one link beside two is half the speed by design


class Peers(NamedTuple):
    gpus: Sequence[Gpu] = ()
    copies: Sequence[PeerCopy] = ()  # for each ordered pair with direct access
    on_switch: Collection[int] = ()  # the GPUs on NVSwitches, which must all have that access
    stop: Stop | None = None

    def gpu(self, number: int) -> Gpu:
        return next(gpu for gpu in self.gpus if gpu.number == number)


def judge(
    within: GpuResults[MemoryCopies],
    with_host: GpuResults[HostCopies],
    peers: Peers,
    speeds: SpeedJudge,
    pcie_generation: int = 0,
    cuda: int | None = None,
) -> DeepResult:
    judged = DeepResult.of(
        [
            *_within(within, speeds),
            *_with_host(with_host, speeds),
            *judge_pcie([(gpu, copies.load) for gpu, copies in with_host.finished], pcie_generation),
            *_peer_speeds(peers, speeds),
            *_peer_faults(peers),
            *_lost_access(peers),
            *with_host.gaps(["hbm", "host"], cuda),
        ]
    )
    if not judged.is_clean:
        return judged
    proof = f"copies verified on {counted(len(with_host.finished), 'GPU')}"
    return judged.with_pass(f"{proof}, and for {len(peers.copies)} pairs" if peers.copies else proof)


def _within(results: GpuResults[MemoryCopies], speeds: SpeedJudge) -> Verdicts:
    for gpu, copies in results.finished:
        if copies.wrong:
            text = f"spoilt {counted(copies.wrong, 'word')} in a copy within its memory"
            yield wrong_result(gpu, text, Action.RMA, *copies.examples)
    figures = [(gpu, copies.gbytes) for gpu, copies in results.finished]
    yield from speeds.judge("hbm", "GB/s", figures, "hbm_gbytes")


def _with_host(results: GpuResults[HostCopies], speeds: SpeedJudge) -> Verdicts:
    for gpu, copies in results.finished:
        if copies.wrong:
            text = f"spoilt {counted(copies.wrong, 'word')} in a copy to the host and back"
            yield wrong_result(gpu, text, Action.INSPECT, *copies.examples)
    all_near = all(copies.near for _, copies in results.finished)
    excuse = "" if all_near else "the test's memory may have been on another NUMA node"
    for name, figures in (
        ("host_to_device", [(gpu, copies.from_host) for gpu, copies in results.finished]),
        ("device_to_host", [(gpu, copies.to_host) for gpu, copies in results.finished]),
    ):
        yield from speeds.judge(name, "GB/s", figures, "host_device_gbytes", excuse)


def _peer_speeds(peers: Peers, speeds: SpeedJudge) -> Verdicts:
    """A GPU's figure is the median of its row and column, which one slow peer does not move."""
    usual = {}
    for gpu in peers.gpus:
        if own := [copy.gbytes for copy in peers.copies if gpu.number in (copy.source, copy.target)]:
            usual[gpu.number] = median_high(own)
    figures = [(peers.gpu(number), value) for number, value in usual.items()]
    for links in {sum(gpu.nvlinks) for gpu in peers.gpus}:  # a card without a bridge is slower by design
        alike = [(gpu, value) for gpu, value in figures if sum(gpu.nvlinks) == links]
        yield from speeds.judge("peer_copy", "GB/s", alike, "peer_gbytes")
    for copy in peers.copies:
        expected = min(usual[copy.source], usual[copy.target])
        if copy.gbytes < _SLOW_PAIR * expected:
            text = f"to GPU{copy.target} alone is slow: {copy.gbytes:,.0f} GB/s, other pairs {expected:,.0f}"
            yield warn(peers.gpu(copy.source), text, Action.INSPECT)


def _peer_faults(peers: Peers) -> Iterator[Finding]:
    if spoilt := [copy for copy in peers.copies if copy.wrong]:
        number, count = Counter(end for c in spoilt for end in (c.target, c.source)).most_common(1)[0]
        routes = [f"GPU{copy.source} to GPU{copy.target}: {copy.examples[0]}" for copy in spoilt]
        yield wrong_result(
            peers.gpu(number), f"spoilt data in {count} of the copies between GPUs", Action.INSPECT, *routes
        )
    if peers.stop:
        text = f"copies between GPUs stopped: {peers.stop.text}"
        is_broken = peers.stop.test != START and peers.stop.points_at_hardware
        yield fail(None, text, Action.RESET) if is_broken else unknown(None, text)


def _lost_access(peers: Peers) -> Iterator[Finding]:
    copied = {(copy.source, copy.target) for copy in peers.copies}
    expected = list(itertools.permutations(peers.on_switch, 2))
    lost = [pair for pair in expected if pair not in copied]
    if lost and len(lost) == len(expected):
        yield fail(None, "no GPU has direct access to another, though they are on NVSwitches", Action.RESET)
    elif lost:
        number = Counter(end for pair in lost for end in pair).most_common(1)[0][0]
        others = sorted({end for pair in lost if number in pair for end in pair} - {number})
        text = f"has no direct access to GPU {','.join(map(str, others))}, though they are on NVSwitches"
        yield fail(peers.gpu(number), text, Action.RESET)
