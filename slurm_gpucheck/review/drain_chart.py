"""Drains over time, counted for the report's bar chart."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import date, timedelta
from typing import NamedTuple

from slurm_gpucheck.history.model import Event

_NAMED_CAUSES = 7  # each has a colour of its own
_OTHER = "other"
_MOST_BARS = 60


class Bar(NamedTuple):
    first_day: date
    drains: Counter[str]  # by cause


class DrainChart(NamedTuple):
    causes: dict[str, int]  # with their totals, the commonest first
    bars: list[Bar]
    days_per_bar: int

    @property
    def axis_top(self) -> int:
        """An even number, so that the middle of the axis is a whole one."""
        return 2 * math.ceil(max((bar.drains.total() for bar in self.bars), default=0) / 2)


def drain_chart(drains: Sequence[Event], since: float, now: float) -> DrainChart:
    """`drains` are those from `since` to `now`."""
    commonest = Counter(event.check or _OTHER for event in drains).most_common(_NAMED_CAUSES)
    causes = dict.fromkeys((cause for cause, _ in commonest), 0)
    first_day = date.fromtimestamp(since)
    days = max(1, (date.fromtimestamp(now) - first_day).days + 1)
    days_per_bar = math.ceil(days / _MOST_BARS)
    bars = [Bar(first_day + timedelta(days=offset), Counter()) for offset in range(0, days, days_per_bar)]
    for event in drains:
        cause = event.check if event.check and event.check in causes else _OTHER
        causes[cause] = causes.get(cause, 0) + 1
        bars[(date.fromtimestamp(event.time) - first_day).days // days_per_bar].drains[cause] += 1
    return DrainChart(causes, bars, days_per_bar)
