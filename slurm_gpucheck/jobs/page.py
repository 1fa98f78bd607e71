"""A diagnosis as an HTML page. It has no script and loads nothing, and every value in it is escaped."""

import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from slurm_gpucheck.jobs import wording
from slurm_gpucheck.jobs.diagnosis import Diagnosis, RankFigures
from slurm_gpucheck.model.text import number
from slurm_gpucheck.system import templates

_SHADES = 8
_GROUP_COLOURS = 7  # further groups share one
_MOST_NUMBERED = 256  # ranks, up to which a cell shows its rank and a row its node
_RANKS_IN_A_ROW = 8  # where their nodes are not known


class Cell(NamedTuple):
    rank: int
    style: str  # a class of the template
    title: str


class RankMap(NamedTuple):
    title: str
    key: list[tuple[str, str]]  # each style, and what it means
    rows: list[tuple[str, list[Cell]]]  # a node and its ranks


def render(diagnosis: Diagnosis) -> str:
    environment = templates.environment(Path(__file__).parent)
    environment.filters |= {"ranks": wording.ranks_in_words, "nodes": wording.nodes_in_words}
    titles = dict.fromkeys(title for rank in diagnosis.ranks for title in rank.figures)
    maps = [_heat_map(diagnosis, title) for title in titles]
    if diagnosis.groups and diagnosis.ranks:
        maps.insert(0, _group_map(diagnosis))
    return environment.get_template("page.html").render(
        diagnosis=diagnosis,
        headline=wording.headline(diagnosis),
        maps=maps,
        blamed={culprit.rank for culprit in diagnosis.culprits},
        is_numbered=len(diagnosis.ranks) <= _MOST_NUMBERED,
    )


def _group_map(diagnosis: Diagnosis) -> RankMap:
    key = []
    looks: dict[int, tuple[str, str]] = {}
    for index, group in enumerate(sorted(diagnosis.groups, key=lambda group: -len(group.ranks))):
        style = f"g{min(index, _GROUP_COLOURS)}"
        if index < _GROUP_COLOURS:
            key.append((style, f"{wording.ranks_in_words(group.ranks)}: {group.description}"))
        elif index == _GROUP_COLOURS:
            key.append((style, "others"))
        looks |= dict.fromkeys(group.ranks, (style, group.description))
    return RankMap("Ranks that look alike", key, _rows(diagnosis, looks))


def _heat_map(diagnosis: Diagnosis, title: str) -> RankMap:
    """The scale starts at zero, so that ranks which differ little also look alike."""
    values = {rank.rank: rank.figures.get(title, math.nan) for rank in diagnosis.ranks}
    values = {rank: value for rank, value in values.items() if math.isfinite(value)}
    highest = max([0.0, *values.values()])
    looks = {}
    for rank, value in values.items():
        shade = round((_SHADES - 1) * max(0.0, value) / highest) if highest else 0
        looks[rank] = (f"h{shade}", number(value))
    key = [("h0", "0")]
    if highest:
        key.append((f"h{_SHADES - 1}", number(highest)))
    if len(values) < len(diagnosis.ranks):
        key.append(("none", "not read"))
    return RankMap(title, key, _rows(diagnosis, looks))


def _rows(diagnosis: Diagnosis, looks: Mapping[int, tuple[str, str]]) -> list[tuple[str, list[Cell]]]:
    rows: dict[tuple[str, int], list[Cell]] = defaultdict(list)
    for rank in sorted(diagnosis.ranks, key=lambda rank: rank.rank):
        style, text = looks.get(rank.rank, ("none", "not read"))
        row = (rank.node, 0) if rank.node else ("", rank.rank // _RANKS_IN_A_ROW)
        rows[row].append(Cell(rank.rank, style, f"{_name(rank)}: {text}"))
    return [(node, cells) for (node, _), cells in rows.items()]


def _name(rank: RankFigures) -> str:
    return ", ".join(filter(None, (f"rank {rank.rank}", rank.node, rank.device)))
