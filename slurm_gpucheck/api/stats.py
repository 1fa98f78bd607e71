"""Availability, MTBF, MTTR, lost GPU-hours and their causes."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.history.schema import HistoryError
from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.model.results import SCHEMA
from slurm_gpucheck.model.text import clock
from slurm_gpucheck.review import optional_history
from slurm_gpucheck.review.spreadsheet import csv_line
from slurm_gpucheck.review.stats import groups
from slurm_gpucheck.review.stats.figures import Figures
from slurm_gpucheck.review.stats.record import Record
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.system import hostlist

_MOST_ROWS = 20_000
_CSV_FIGURES = ("nodes", "availability", "incidents", "mtbf_hours", "mttr_hours", "gpu_hours_lost")


class Row(NamedTuple):
    labels: dict[str, str]  # such as {"month": "2030-01", "rack": "rack7"}
    figures: Figures


class StatsResult(NamedTuple):
    total: Figures
    by: Sequence[str]
    rows: Sequence[Row]  # empty without `by`
    not_known: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        rows = [row.labels | row.figures.to_json() for row in self.rows]
        return {"schema": SCHEMA, **self.total.to_json(), "rows": rows, "not_known": list(self.not_known)}

    def to_csv(self) -> str:
        """One line for each row, or one for the whole fleet."""
        lines = [csv_line([*self.by, "since", "until", *_CSV_FIGURES, "causes"])]
        for labels, figures in self.rows or [Row({}, self.total)]:
            names = [labels[unit] for unit in self.by]
            values = [getattr(figures, name) for name in _CSV_FIGURES]
            rounded = [None if value is None else round(value, 6) for value in values]
            causes = "; ".join(f"{each.name} {each.incidents}" for each in figures.causes if each.incidents)
            lines.append(csv_line([*names, clock(figures.since), clock(figures.until), *rounded, causes]))
        return "".join(lines)


def stats(
    nodes: str = "",
    *,
    since: float | None = None,
    until: float | None = None,
    by: str | Sequence[str] = (),
    config: Config | None = None,
) -> StatsResult:
    """The figures of a host list, or of all of Slurm's nodes. By default they cover the whole history.

    `by` may have one of day, week and month, and one of partition, rack and node.
    """
    period, place = _units(by)
    config, now = config or load_config(), time.time()
    slurm = connect(config)
    record = _read(slurm, since or 0)
    chosen = _chosen(record.nodes, nodes)
    if record.begins is None:
        raise GpucheckError("the history is empty, so no figure is known: the sweeper has not run yet")
    if record.complete_since:  # a sweeper has been dropping old events
        oldest_kept = now - 86400 * config.section(SweeperSettings).history_days
        record = record._replace(begins=max(record.begins, oldest_kept))
    start = (record.begins or 0) if since is None else since
    end = now if until is None else min(until, now)
    if start >= end:
        raise GpucheckError(f"the period is empty: it begins at {clock(start)} and ends at {clock(end)}")

    times = list(groups.periods(period, start, end)) if period else [("", start, end)]
    members = groups.places(place, chosen, config, slurm) if place else {"": None}
    if len(times) * len(members) > _MOST_ROWS:
        raise GpucheckError(f"that would be over {_MOST_ROWS:,} rows: choose a shorter time or fewer nodes")
    ledger, units = record.ledger(chosen), [unit for unit in (period, place) if unit]
    rows = []
    for where, names in members.items() if units else ():
        part = ledger if names is None else ledger.of(names)
        for when, first, last in times:
            labels = {unit: name for unit, name in ((period, when), (place, where)) if unit}
            rows.append(Row(labels, part.figures(first, last)))
    return StatsResult(ledger.figures(start, end), units, rows, list(record.gaps(start)))


def _units(by: str | Sequence[str]) -> tuple[str, str]:
    """The period and the place, each empty if it is not asked for."""
    words = set((by if isinstance(by, str) else ",".join(by)).lower().replace(",", " ").split())
    period, place = words.intersection(groups.PERIODS), words.intersection(groups.PLACES)
    if len(period) > 1 or len(place) > 1 or words - period - place:
        raise GpucheckError(
            f"cannot divide by {', '.join(sorted(words))}: "
            "give one of day, week and month, or one of partition, rack and node, or one of each"
        )
    return "".join(period), "".join(place)


def _read(slurm: Slurm, since: float) -> Record:
    try:
        with closing(HistoryReader()) as reader:
            if not reader.exists:
                raise GpucheckError(optional_history.absent())
            return Record.read(reader, slurm.nodes(), since)
    except HistoryError as error:
        raise HistoryError(optional_history.unreadable(error)) from None
    except SlurmError as error:
        raise SlurmError(f"the fleet's size is not known without Slurm: {error}") from None


def _chosen(nodes: Sequence[Node], hosts: str) -> Sequence[Node]:
    names = set(hostlist.expand(hosts))
    if missing := names - {node.name for node in nodes}:
        raise GpucheckError(f"Slurm has no node {hostlist.fold(missing)}")
    if not nodes:
        raise GpucheckError("Slurm lists no node")
    return [node for node in nodes if node.name in names] if names else nodes
