"""Each node's latest figures against its peers' median."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median
from typing import NamedTuple

from slurm_gpucheck.baseline.model import is_speed, lower_is_better
from slurm_gpucheck.history.model import Measured
from slurm_gpucheck.model.results import Measurement


class Figure(NamedTuple):
    value: float  # of the node's slowest device
    percent: float  # above or below the median; negative is worse


class Column(NamedTuple):
    median: float
    unit: str


class Comparison(NamedTuple):
    columns: dict[str, Column]  # by CHECK.MEASUREMENT
    rows: dict[str, dict[str, Figure]]  # by node, the worst first, and then by column


def compare(measured: Iterable[Measured], gpu_models: Mapping[str, str]) -> Comparison:
    """A node's peers are those with the same GPU model."""
    values: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for each in measured:
        figure = each.measurement
        if each.node and _is_comparable(figure):
            values[f"{figure.check}.{figure.name}", figure.unit][each.node].append(figure.value)

    columns = {}
    rows: dict[str, dict[str, Figure]] = defaultdict(dict)
    for (name, unit), by_node in sorted(values.items()):
        worst = max if lower_is_better(unit) else min
        slowest = {node: worst(own) for node, own in by_node.items()}
        columns[name] = Column(median(slowest.values()), unit)
        medians = _medians_by_model(slowest, gpu_models)
        for node, value in slowest.items():
            usual = medians[gpu_models.get(node)]
            ratio = usual / value if lower_is_better(unit) else value / usual
            rows[node][name] = Figure(value, 100 * (ratio - 1))
    worst_first = sorted(rows, key=lambda node: min(figure.percent for figure in rows[node].values()))
    return Comparison(columns, {node: rows[node] for node in worst_first})


def _is_comparable(figure: Measurement) -> bool:
    """Latencies and the times of small messages differ severalfold between healthy nodes."""
    noisy = "latency" in figure.name or figure.name.endswith("_bytes")
    return figure.value > 0 and is_speed(figure.unit) and not noisy


def _medians_by_model(values: Mapping[str, float], gpu_models: Mapping[str, str]) -> dict[str | None, float]:
    by_model = defaultdict(list)
    for node, value in values.items():
        by_model[gpu_models.get(node)].append(value)
    return {model: median(own) for model, own in by_model.items()}
