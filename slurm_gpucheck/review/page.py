"""The HTML report. It has no script and loads nothing, and every value in it is escaped."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup, escape

from slurm_gpucheck.history.model import Measured
from slurm_gpucheck.model.results import Finding
from slurm_gpucheck.model.text import clock, number, one_line, percent, span
from slurm_gpucheck.review.drain_chart import DrainChart
from slurm_gpucheck.review.fleet import Fleet
from slurm_gpucheck.review.orders import overrides_in_words
from slurm_gpucheck.review.outage import Outage
from slurm_gpucheck.review.peers import Comparison, Figure
from slurm_gpucheck.review.stats.trends import Trends
from slurm_gpucheck.review.suspects import Suspect
from slurm_gpucheck.system import templates
from slurm_gpucheck.system.hostlist import fold

# A CSS class -> its label in the map's key.
_STATES = {
    "ours": "drained by gpucheck",
    "theirs": "out by others",
    "withheld": "would be drained",
    "reserved": "reserved",
    "busy": "running jobs",
    "idle": "idle",
}


class Page(NamedTuple):
    fleet: Fleet
    since: float
    trends: Trends | None
    drains: DrainChart
    suspects: Sequence[Suspect]
    peers: Comparison
    cluster_figures: Sequence[Measured]  # of all nodes together
    scan_findings: Sequence[Finding]  # the latest scan's that blame no one node
    pictures: dict[str, bytes]  # PNGs by name
    not_known: Sequence[str]


class _Tile(NamedTuple):
    node: str
    state: str
    reason: str


def render(page: Page) -> str:
    environment = templates.environment(Path(__file__).parent)
    environment.filters |= {"clock": clock, "span": span, "number": number, "fold": fold}
    environment.filters |= {"commands": _with_commands, "base64": _base64, "percent": percent}
    environment.filters["peer_cells"] = _peer_cells
    return environment.get_template("report.html").render(
        page._asdict(),
        states=_STATES,
        overrides=overrides_in_words(page.fleet.overrides),
        partitions=_tiles_by_partition(page.fleet),
        causes=_outages_by_cause(page.fleet),
    )


def _with_commands(text: str) -> Markup:
    """Our messages put commands between backticks, which a page shows as code."""
    parts = one_line(text).split("`")
    return Markup("").join(
        Markup("<code>{}</code>").format(part) if index % 2 else escape(part)
        for index, part in enumerate(parts)
    )


def _peer_cells(figures: Mapping[str, Figure], columns: Iterable[str]) -> Markup:
    """A large fleet has too many cells for the template's pace. They hold only numbers, so no one's text."""
    return Markup("".join(_peer_cell(figures[name]) if name in figures else "<td>" for name in columns))


def _peer_cell(figure: Figure) -> str:
    tag = "<td>"
    if figure.percent < -20:
        tag = '<td class="lower">'
    elif figure.percent < -10:
        tag = '<td class="low">'
    return f"{tag}{number(figure.value)} <small>{round(figure.percent):+d}%</small>"


def _base64(data: bytes) -> Markup:
    return Markup(base64.b64encode(data).decode())


def _outages_by_cause(fleet: Fleet) -> list[list[Outage]]:
    """Ours first, and then the larger groups."""
    groups = defaultdict(list)
    for outage in fleet.out:
        groups[outage.owner, outage.cause or outage.text, outage.next_step].append(outage)
    return sorted(groups.values(), key=lambda group: (not group[0].ours, -len(group)))


def _tiles_by_partition(fleet: Fleet) -> dict[str, list[_Tile]]:
    tiles = {
        node.name: _Tile(node.name, "idle" if "idle" in node.states else "busy", "") for node in fleet.nodes
    }
    for reserved in fleet.reserved:
        tiles[reserved.node] = _Tile(reserved.node, "reserved", "")
    for name, held in fleet.held_back.items():
        tiles[name] = _Tile(name, "withheld", str(held))
    for outage in fleet.out:
        name = outage.node.name
        tiles[name] = _Tile(name, "ours" if outage.ours else "theirs", outage.node.reason)
    partitions = defaultdict(list)
    for node in fleet.nodes:
        partitions[node.partitions[0] if node.partitions else "in no partition that is up"].append(
            tiles[node.name]
        )
    return partitions
