"""Scaling efficiency over a sweep's node counts."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median
from typing import NamedTuple

from slurm_gpucheck.baseline.model import is_speed, lower_is_better
from slurm_gpucheck.model.results import Measurement


class Point(NamedTuple):
    name: str  # CHECK.MEASUREMENT
    unit: str
    nodes: int
    value: float  # the median of the iterations
    least: float
    most: float
    efficiency: float  # percent. A total should grow with the nodes, and any other figure should hold.


def points(measured: Iterable[tuple[int, Measurement]]) -> list[Point]:
    series: dict[tuple[str, str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for nodes, m in measured:
        if is_speed(m.unit) and m.value > 0:
            series[f"{m.check}.{m.name}", m.unit][nodes].append(m.value)
    found = []
    for (name, unit), by_count in series.items():
        first = min(by_count)
        for nodes, values in sorted(by_count.items()):
            ideal = median(by_count[first]) * (nodes / first if ".total_" in name else 1)
            share = ideal / median(values) if lower_is_better(unit) else median(values) / ideal
            found.append(Point(name, unit, nodes, median(values), min(values), max(values), 100 * share))
    return found
