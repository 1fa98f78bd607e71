"""Each node's latest figures against its peers' median."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median
from typing import NamedTuple

from slurm_gpucheck.baseline.model import is_speed, lower_is_better
from slurm_gpucheck.history.model import Measured


class Figure(NamedTuple):
    value: float  # of its slowest device
    percent: float  # above or below the median; negative is worse


class Comparison(NamedTuple):
    columns: dict[str, tuple[float, str]]  # by CHECK.MEASUREMENT, the median and the unit
    rows: dict[str, dict[str, Figure]]  # by node, the worst first


def compare(measured: Iterable[Measured], models: Mapping[str, str]) -> Comparison:
    """Peers have the same GPU model. Latencies and waits are left out: they differ severalfold in health."""
    values: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _, node, m, _ in measured:
        if (
            node
            and m.value > 0
            and is_speed(m.unit)
            and "latency" not in m.name
            and not m.name.endswith("_bytes")
        ):
            values[f"{m.check}.{m.name}", m.unit][node].append(m.value)
    columns, rows = {}, defaultdict[str, dict[str, Figure]](dict)
    for (name, unit), by_node in sorted(values.items()):
        slowest = {node: (max if lower_is_better(unit) else min)(own) for node, own in by_node.items()}
        columns[name] = median(slowest.values()), unit
        usual = {
            kind: median(v for n, v in slowest.items() if models.get(n) == kind)
            for kind in {models.get(n) for n in slowest}
        }
        for node, value in slowest.items():
            ratio = value / usual[models.get(node)]
            rows[node][name] = Figure(value, 100 * ((1 / ratio if lower_is_better(unit) else ratio) - 1))
    return Comparison(
        columns, dict(sorted(rows.items(), key=lambda row: min(f.percent for f in row[1].values())))
    )
