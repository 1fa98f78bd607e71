"""Drains over time, counted for the report's bar chart."""

import math
from collections import Counter
from datetime import date, timedelta
from typing import NamedTuple

from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.reason import PLANNED

_NAMED_CAUSES = 7  # each has a colour of its own
_OTHER = "other"
_MOST_BARS = 60
# Planned work is no fault. Nor is a person's hold, which has neither an action nor a check.
_DRAINS_BY_DAY = f"""
SELECT date(time, 'unixepoch', 'localtime'), coalesce("check", '{_OTHER}'), count(*) FROM events
WHERE kind = 'drained' AND time BETWEEN ? AND ? AND (action IS NOT NULL OR "check" NOT IN {PLANNED})
GROUP BY 1, 2"""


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


def drain_chart(history: HistoryReader, since: float, now: float) -> DrainChart:
    counts = history.query(_DRAINS_BY_DAY, since, now)
    totals: Counter[str] = Counter()
    for _, check, count in counts:
        totals[check] += count
    causes = {check: 0 for check, _ in totals.most_common(_NAMED_CAUSES)}
    first_day = date.fromtimestamp(since)
    days = max(1, (date.fromtimestamp(now) - first_day).days + 1)
    days_per_bar = math.ceil(days / _MOST_BARS)
    bars = [Bar(first_day + timedelta(days=offset), Counter()) for offset in range(0, days, days_per_bar)]
    for day, check, count in counts:
        cause = check if check in causes else _OTHER
        causes[cause] = causes.get(cause, 0) + count
        # SQLite rounds a time to a millisecond, which can carry it into tomorrow.
        offset = min((date.fromisoformat(day) - first_day).days, days - 1)
        bars[offset // days_per_bar].drains[cause] += count
    return DrainChart(causes, bars, days_per_bar)
