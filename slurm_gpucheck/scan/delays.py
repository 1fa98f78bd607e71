"""Telling the source of a pipeline's delay from those who wait for it. Pure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median, median_low
from typing import Any, NamedTuple

Ranks = Mapping[str, Sequence[Mapping[str, Any]]]  # by node, in the ring's order; then by chain
_OFTEN = 0.8  # a stage that is late in a fifth of the steps is a straggler


class Delays(NamedTuple):
    sources: dict[tuple[str, int], str]  # by node and chain
    paths: dict[tuple[str, str], str]  # links that are slow although neither end is a source


def find(ranks: Ranks, threshold: float) -> Delays:
    """A source is late in its own work, or slow or wrong on the links to both of its neighbours."""
    nodes = list(ranks)
    work, hops, wrong = {}, {}, set()
    for node in nodes:
        for chain, rank in enumerate(ranks[node]):
            times = sorted(rank["ms"]["work"])
            work[node, chain] = times[int(_OFTEN * (len(times) - 1))]
            for place, errors in rank["wrong"].items():
                hops[nodes[int(place)], node, chain] = median(rank["ms"][place])
                wrong |= {(nodes[int(place)], node, chain)} if errors else set()

    def late(value: float, usual: float) -> bool:
        return value > max(2 * usual, usual + threshold)

    usual_work = median_low(work.values())
    sources = {
        key: f"is late by {ms - usual_work:.3g} ms in its own work"
        for key, ms in work.items()
        if late(ms, usual_work)
    }
    usual_hop = sorted(hops.values())[len(hops) // 4]  # one node of three touches two thirds of the hops
    flawed = {
        hop: f"takes {ms:.3g} ms a transfer, others {usual_hop:.3g}"
        for hop, ms in hops.items()
        if late(ms, usual_hop)
    }
    flawed |= dict.fromkeys(wrong, "passes on wrong values")
    neighbours: dict[tuple[str, int], dict[str, str]] = defaultdict(dict)
    for (sender, receiver, chain), text in flawed.items():
        neighbours[sender, chain][receiver] = neighbours[receiver, chain][sender] = text
    for (node, chain), texts in neighbours.items():
        sends, takes = (any(hop[end] == node and hop[2] == chain for hop in flawed) for end in (0, 1))
        # Between two sources that only send badly, a good node only receives badly.
        between = not sends and all(len(neighbours[other, chain]) > 1 for other in texts)
        if len(texts) > 1 and (sends or takes) and not between:
            sources.setdefault((node, chain), f"{min(texts.values())}, with both neighbours")
    paths = {
        (min(one, other), max(one, other)): text
        for (one, other, chain), text in flawed.items()
        if (one, chain) not in sources and (other, chain) not in sources
    }
    return Delays(sources, paths)


def heat_map(ranks: Ranks, threshold: float) -> dict[str, Any]:
    """One row for each chain and node, one column for each step, in ms over the usual."""
    rows = [
        (node, chain, ranks[node][chain]["ms"])
        for chain in range(len(next(iter(ranks.values()))))
        for node in ranks
    ]
    places = {node: str(place) for place, node in enumerate(ranks)}
    sent = defaultdict(list)
    for _, chain, times in rows:
        for place in times.keys() - {"work", "wait"}:
            sent[place, chain].append(times[place])

    def excess(table: list[list[float]]) -> list[list[float]]:
        usual = median_low(median(row) for row in table)
        return [[round(max(0.0, value - usual), 1) for value in row] for row in table]

    own = [
        [work + min(hops) for work, *hops in zip(t["work"], *sent[places[node], chain], strict=True)]
        for node, chain, t in rows
    ]
    return {
        "rows": [[node, chain] for node, chain, _ in rows],
        "own": excess(own),
        "waiting": [times["wait"] for _, _, times in rows],
        "threshold_ms": threshold,
    }
