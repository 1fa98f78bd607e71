"""The report's charts of the figures over time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from slurm_gpucheck.review.stats.figures import Figures
from slurm_gpucheck.review.stats.groups import periods
from slurm_gpucheck.review.stats.record import Record

_DAY = 86400
_CHARTS: dict[str, Callable[[Figures], float | None]] = {
    "Out of service, % of node time": lambda figures: 100 * (1 - figures.availability),
    "GPU-hours lost": lambda figures: figures.gpu_hours_lost,
    "Incidents": lambda figures: figures.incidents,
    "Mean time to repair, hours": lambda figures: figures.mttr_hours,
}


class Chart(NamedTuple):
    title: str
    bars: Sequence[tuple[str, float]]  # each period's name and value

    @property
    def top(self) -> float:
        return max(value for _, value in self.bars) or 1


class Trends(NamedTuple):
    total: Figures
    unit: str  # of a bar
    charts: Sequence[Chart]
    gaps: Sequence[str]


def trends(record: Record, since: float, now: float) -> Trends | None:
    """From `since`, or from the history's beginning if that is later. None for an empty history."""
    since = max(since, record.begins or now)
    if since >= now or not record.nodes:
        return None
    unit = "day" if now - since <= 62 * _DAY else "week"
    ledger = record.ledger(record.nodes)
    by_period = {name: ledger.figures(start, end) for name, start, end in periods(unit, since, now)}
    charts = [
        Chart(title, [(name, value_of(figures) or 0) for name, figures in by_period.items()])
        for title, value_of in _CHARTS.items()
    ]
    return Trends(ledger.figures(since, now), unit, charts, list(record.gaps(since)))
