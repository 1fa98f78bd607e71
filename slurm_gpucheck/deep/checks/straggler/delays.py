"""Telling the source of a pipeline's delay from those who wait for it. Pure.

A chain joins the same GPU of every node in a ring.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median, median_low
from typing import NamedTuple

from slurm_gpucheck.deep.cluster_under_test import HeatMap

_OFTEN = 0.8  # a stage that is late in a fifth of the steps is a straggler
WRONG_VALUES = "passes on wrong values"


class Stage(NamedTuple):
    """One rank's milliseconds, by step. Its neighbours go by their places in the ring."""

    work: Sequence[float]
    wait: Sequence[float]
    transfers: Mapping[int, Sequence[float]]  # from each neighbour
    wrong_from: frozenset[int] = frozenset()


Stages = Mapping[str, Sequence[Stage]]  # by node, in the ring's order; then by chain


class Hop(NamedTuple):
    sender: str
    receiver: str
    chain: int


class Flaw(NamedTuple):
    text: str
    wrong_values: bool = False


class Delays(NamedTuple):
    sources: dict[tuple[str, int], str]  # by node and chain
    paths: dict[tuple[str, str], Flaw]  # links that are flawed although neither end is a source


def find(stages: Stages, threshold: float) -> Delays:
    """A source is late in its own work, or slow or wrong on the links to both of its neighbours."""
    sources, flawed = _late_workers(stages, threshold), _flawed_hops(stages, threshold)
    neighbours: dict[tuple[str, int], dict[str, Flaw]] = defaultdict(dict)  # those behind a flawed link
    for hop, flaw in flawed.items():
        neighbours[hop.sender, hop.chain][hop.receiver] = flaw
        neighbours[hop.receiver, hop.chain][hop.sender] = flaw
    senders = {(hop.sender, hop.chain) for hop in flawed}
    for (node, chain), flaws in neighbours.items():
        # Between two sources that only send badly, a good node only receives badly.
        is_between_sources = all(len(neighbours[other, chain]) > 1 for other in flaws)
        if len(flaws) > 1 and ((node, chain) in senders or not is_between_sources):
            sources.setdefault((node, chain), f"{min(flaws.values()).text}, with both neighbours")
    paths = {
        (min(one, other), max(one, other)): flaw
        for (one, other, chain), flaw in flawed.items()
        if (one, chain) not in sources and (other, chain) not in sources
    }
    return Delays(sources, paths)


def _is_late(ms: float, usual: float, threshold: float) -> bool:
    return ms > max(2 * usual, usual + threshold)


def _late_workers(stages: Stages, threshold: float) -> dict[tuple[str, int], str]:
    work = {
        (node, chain): sorted(stage.work)[int(_OFTEN * (len(stage.work) - 1))]
        for node, own in stages.items()
        for chain, stage in enumerate(own)
    }
    usual = median_low(work.values())
    late = {rank: ms for rank, ms in work.items() if _is_late(ms, usual, threshold)}
    return {rank: f"is late by {ms - usual:.3g} ms in its own work" for rank, ms in late.items()}


def _flawed_hops(stages: Stages, threshold: float) -> dict[Hop, Flaw]:
    nodes, wrong = list(stages), []
    hops: dict[Hop, float] = {}
    for node, own in stages.items():
        for chain, stage in enumerate(own):
            hops |= {Hop(nodes[place], node, chain): median(ms) for place, ms in stage.transfers.items()}
            wrong += [Hop(nodes[place], node, chain) for place in stage.wrong_from]
    usual = sorted(hops.values())[len(hops) // 4]  # one node of three touches two thirds of the hops
    slow = {
        hop: Flaw(f"takes {ms:.3g} ms a transfer, others {usual:.3g}")
        for hop, ms in hops.items()
        if _is_late(ms, usual, threshold)
    }
    return slow | dict.fromkeys(wrong, Flaw(WRONG_VALUES, wrong_values=True))


def heat_map(stages: Stages, threshold: float) -> HeatMap:
    """A rank's own time is its work and the faster of its two sends, less what is usual."""
    nodes = list(stages)
    rows = [(node, chain) for chain in range(len(stages[nodes[0]])) for node in nodes]
    sent = defaultdict(list)
    for node, chain in rows:
        for place, times in stages[node][chain].transfers.items():
            sent[nodes[place], chain].append(times)
    own = [
        [work + min(sends) for work, *sends in zip(stages[node][chain].work, *sent[node, chain], strict=True)]
        for node, chain in rows
    ]
    usual = median_low(median(row) for row in own)
    excess = [[round(max(0.0, ms - usual), 1) for ms in row] for row in own]
    return HeatMap(rows, excess, [stages[node][chain].wait for node, chain in rows], threshold)
