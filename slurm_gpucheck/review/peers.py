"""Each node's latest figures against its peers' median."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from statistics import median
from typing import Any, NamedTuple

from slurm_gpucheck.baseline.model import is_speed, lower_is_better
from slurm_gpucheck.history.reader import HistoryReader

_OF_A_NODE = """SELECT "check", name, unit, device, value FROM measurements
WHERE node = ? AND time >= ? ORDER BY time"""


class Quantity(NamedTuple):
    check: str | None
    name: str
    unit: str


class Figure(NamedTuple):
    value: float  # of the node's slowest device
    percent: float  # above or below the median; negative is worse


class Column(NamedTuple):
    median: float
    unit: str


class Comparison(NamedTuple):
    columns: dict[str, Column]  # by CHECK.MEASUREMENT
    rows: dict[str, dict[str, Figure]]  # by node, the worst first, and then by column


class NodeFigures:
    """For each quantity that can be compared, the value of each node's slowest device."""

    def __init__(self) -> None:
        self.slowest: dict[Quantity, dict[str, float]] = defaultdict(dict)
        self.tested: dict[str | None, set[str]] = defaultdict(set)  # by check, the nodes with any figure

    def add(self, node: str, readings: Iterable[tuple[tuple[Any, ...], float]]) -> None:
        """Each reading is one device's: a key that begins with check, name and unit, and the value."""
        by_quantity = defaultdict(list)
        for key, value in readings:
            if value > 0:
                by_quantity[key[:3]].append(value)
        for fields, values in by_quantity.items():
            self.tested[fields[0]].add(node)
            if quantity := _comparable(*fields):
                self.slowest[quantity][node] = max(values) if lower_is_better(quantity.unit) else min(values)


def latest_figures(history: HistoryReader, since: float) -> NodeFigures:
    """It reads one node at a time, as sorting a whole fleet's rows takes SQLite much longer."""
    figures = NodeFigures()
    for (node,) in history.query("SELECT DISTINCT node FROM measurements WHERE node != ''"):
        latest = {row[:4]: row[4] for row in history.query(_OF_A_NODE, node, since)}
        figures.add(node, latest.items())
    return figures


def compare(figures: NodeFigures, gpu_models: Mapping[str, str]) -> Comparison:
    """A node's peers are those with the same GPU model."""
    named = {(f"{each.check}.{each.name}", each.unit): values for each, values in figures.slowest.items()}
    columns = {}
    rows: dict[str, dict[str, Figure]] = defaultdict(dict)
    for (name, unit), slowest in sorted(named.items()):
        columns[name] = Column(median(slowest.values()), unit)
        medians = _medians_by_model(slowest, gpu_models)
        for node, value in slowest.items():
            usual = medians[gpu_models.get(node)]
            ratio = usual / value if lower_is_better(unit) else value / usual
            rows[node][name] = Figure(value, 100 * (ratio - 1))
    worst_first = sorted(rows, key=lambda node: min(figure.percent for figure in rows[node].values()))
    return Comparison(columns, {node: rows[node] for node in worst_first})


@cache
def _comparable(check: str | None, name: str, unit: str) -> Quantity | None:
    """Latencies and the times of small messages differ severalfold between healthy nodes."""
    noisy = "latency" in name or name.endswith("_bytes")
    return Quantity(check, name, unit) if is_speed(unit) and not noisy else None


def _medians_by_model(values: Mapping[str, float], gpu_models: Mapping[str, str]) -> dict[str | None, float]:
    by_model = defaultdict(list)
    for node, value in values.items():
        by_model[gpu_models.get(node)].append(value)
    return {model: median(own) for model, own in by_model.items()}
