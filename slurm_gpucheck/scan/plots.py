"""Pictures of a run, drawn from its saved JSON: the pair matrix, the straggler heat map and scaling."""

import io
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from slurm_gpucheck.system.hostlist import expand, fold

_MOST_ROWS = 32  # more could not each have a label


def drawn(results: Mapping[str, Any], skip: Collection[str] = ()) -> dict[str, bytes]:
    """PNGs by name."""
    wanted: dict[str, Callable[[], Figure]] = {}
    for check in dict.fromkeys(pair["check"] for pair in results["pairs"] if pair["unit"]):
        wanted[f"pairs-{check}"] = partial(
            _pairs, check, [p for p in results["pairs"] if p["check"] == check]
        )
    if results["heat_map"]:
        wanted["straggler"] = partial(_heat_map, results["heat_map"])
    if len({point["nodes"] for point in results["scaling"]}) > 1:
        wanted["scaling"] = partial(_scaling, results["scaling"])
    pictures = {}
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        for name in (name for name in wanted if name not in skip):
            file = io.BytesIO()
            wanted[name]().savefig(file, format="png", dpi=100)
            pictures[name] = file.getvalue()
    return pictures


def _label(axes: Axes, labels: Sequence[str], both: bool = False) -> None:
    axes.set_yticks(range(len(labels)), labels)
    if both:
        axes.set_xticks(range(len(labels)), labels, rotation=90)


def _pairs(check: str, pairs: Sequence[Mapping[str, Any]]) -> Figure:
    """A large run shows the nodes of its slow pairs, as the rest would be a thin diagonal."""
    nodes = everyone = expand(fold(node for pair in pairs for node in pair["pair"]))
    if len(nodes) > _MOST_ROWS:
        slowest = sorted(pairs, key=lambda pair: (not pair["slow"], min(pair["figures"].values(), default=0)))
        slowest_first = list(dict.fromkeys(node for pair in slowest for node in pair["pair"]))
        nodes = expand(fold(slowest_first[:_MOST_ROWS]))
    places = {node: place for place, node in enumerate(nodes)}
    cells = np.full((len(nodes), len(nodes)), np.nan)
    figure = Figure((6.4, 5.4), layout="constrained")
    axes = figure.subplots()
    for pair in (pair for pair in pairs if set(pair["pair"]) <= places.keys()):
        one, other = (places[node] for node in pair["pair"])
        cells[one, other] = cells[other, one] = min(pair["figures"].values(), default=0)
        if pair["slow"]:
            axes.plot([one, other], [other, one], "x", color="red")
    figure.colorbar(
        axes.imshow(cells, cmap="viridis", vmin=0), label=f"{pairs[0]['unit']}, on the slowest link"
    )
    _label(axes, nodes, both=True)
    part = "" if nodes == everyone else f", the slowest {len(nodes)} of {len(everyone):,} nodes"
    axes.set_title(f"{check}: tested pairs{part} (x: slow or failed)")
    return figure


def _heat_map(data: Mapping[str, Any]) -> Figure:
    """A large run shows the ranks that caused most delay, in the chain's order."""
    shown = sorted(np.argsort(np.sum(data["own"], axis=1))[-_MOST_ROWS:])
    labels = ["{} rank {}".format(*data["rows"][at]) for at in shown]
    figure = Figure((10, 2.5 + 0.13 * len(labels)), layout="constrained")
    if len(shown) < len(data["rows"]):
        figure.suptitle(f"The {len(shown)} of {len(data['rows']):,} ranks that caused most delay")
    panels = (("own", "Reds", "Delay that it caused"), ("waiting", "Blues", "Time that it waited for others"))
    for axes, (key, colours, title) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        cells = np.array(data[key])[shown]
        top = max(data["threshold_ms"], np.percentile(cells, 98))
        image = axes.imshow(cells, cmap=colours, vmin=0, vmax=top, aspect="auto", interpolation="nearest")
        figure.colorbar(image, label="ms")
        axes.set(title=title, xlabel="step")
        _label(axes, labels)
    return figure


def _scaling(points: Sequence[Mapping[str, Any]]) -> Figure:
    lines = defaultdict(list)
    for point in points:
        lines[point["name"]].append((point["nodes"], point["efficiency"]))
    figure = Figure((9, 5), layout="constrained")
    axes = figure.subplots()
    for number, (name, line) in enumerate(lines.items()):
        axes.plot(*zip(*line, strict=True), marker="osD^"[number // 10 % 4], label=name)
    axes.axhline(100, color="grey", linestyle=":")
    axes.set(title="Scaling efficiency", xlabel="nodes", ylabel="% of perfect scaling", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right upper")
    return figure
