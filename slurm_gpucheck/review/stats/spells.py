"""Reading from the history each spell that a node, or one of its GPUs, spent out of service.

An event that closes a spell has its length and its cause. Opening events are therefore read only for
spells that are still open, or that began as planned work. That halves the rows of a large history.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slurm_gpucheck.history.model import BY_A_PERSON, BY_SLURM, Kind
from slurm_gpucheck.history.racks import read_outages
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.history.schema import ENDS_OF_SPELLS
from slurm_gpucheck.model.reason import BURN_IN, MAINTENANCE
from slurm_gpucheck.review.stats.columns import Columns, Floats, Numbering, is_among

HOLD = "hold"  # the cause of a person's hold of a healthy node
PLANNED_CAUSES = (HOLD, BURN_IN, MAINTENANCE)
RACK_FAULT = "rack-fault"  # the cause of the first tray's spell in a rack's incident
WITH_ITS_RACK = "with its rack"  # that of the others, which are no incidents of their own
STILL_OUT = float("inf")
_END_OF_TIME = 1e18  # JSON has no infinity

# A plus before `kind` keeps SQLite on the index of nodes.
_CAUSE = f"""coalesce("check", CASE WHEN action IS NULL THEN '{HOLD}' ELSE 'unknown' END)"""
_ITS_OPENING = """FROM events WHERE node = event.node AND +kind = 'drained'
    AND time <= event.time - coalesce(event.seconds - 0.001, 0) ORDER BY time DESC LIMIT 1"""
# One pass gives whole columns, with times in microseconds: rows and floats cost twice as much.
# The opening of planned work comes along, as a spell of no length.
_CLOSED = f"""
SELECT json_group_array(node),
    group_concat(CAST(1e6 * coalesce(time - seconds, (SELECT time {_ITS_OPENING}), time) AS INTEGER)),
    group_concat(CAST(1e6 * time AS INTEGER)),
    json_group_array(coalesce("check", (SELECT {_CAUSE} {_ITS_OPENING}), 'unknown'))
FROM events AS event WHERE {ENDS_OF_SPELLS}
    AND CASE kind WHEN 'drained' THEN "check" IS NULL OR "check" IN (?, ?) ELSE time >= ? END"""
# For each node, the first drain since it last came back.
_OPEN = f"""
WITH closings AS (
    SELECT value AS name, (
        SELECT id FROM events WHERE node = value AND +kind IN ('resumed', 'returned', 'taken')
        ORDER BY time DESC, id DESC LIMIT 1
    ) AS id FROM json_each(?)
)
SELECT node, time, {_CAUSE} FROM events WHERE id IN (
    SELECT (
        SELECT id FROM events WHERE node = name AND +kind = 'drained' AND time >= coalesce(last.time, 0)
            AND (last.id IS NULL OR time > last.time OR id > last.id) ORDER BY time, id LIMIT 1
    ) FROM closings LEFT JOIN events AS last ON last.id = closings.id
)"""
_OPEN_BY_OTHERS = """
SELECT node, time, "check" FROM (
    SELECT node, time, "check", kind, max(id) FROM events WHERE kind IN ('out', 'back') GROUP BY node
) WHERE kind = 'out'"""
# For each [node, start, end] that has a failed test, its place in the list and the first such test.
_FIRST_FAILURES = """
SELECT spell.key, time, coalesce("check", 'unknown') FROM json_each(?) AS spell CROSS JOIN events
WHERE events.id = (
    SELECT id FROM events WHERE node = json_extract(spell.value, '$[0]') AND +kind = 'failed'
        AND time BETWEEN json_extract(spell.value, '$[1]') AND json_extract(spell.value, '$[2]')
    ORDER BY time LIMIT 1
)"""


class Spells:
    """The columns hold a number for each node and cause, and the two numberings hold their names."""

    def __init__(self, nodes: str, starts: str | None, ends: str | None, causes: str) -> None:
        """Takes the columns as SQLite gives them: names as JSON, and microseconds between commas."""
        self.nodes, self.causes = Numbering(), Numbering()
        self.columns = Columns(
            self.nodes.numbers_of(json.loads(nodes)),
            _seconds(starts),
            _seconds(ends),
            self.causes.numbers_of(json.loads(causes)),
        )

    def add(self, rows: Sequence[tuple[str, float, float, str]]) -> None:
        if rows:
            nodes, starts, ends, causes = zip(*rows, strict=True)
            node_numbers, cause_numbers = self.nodes.numbers_of(nodes), self.causes.numbers_of(causes)
            more = Columns(node_numbers, np.array(starts), np.array(ends), cause_numbers)
            self.columns = self.columns.followed_by(more)

    def nodes_still_out(self) -> set[str]:
        names = self.nodes.names
        return {names[number] for number in self.columns.nodes[self.columns.ends == STILL_OUT]}


class HeldGpu(NamedTuple):
    node: str
    start: float
    end: float


def node_spells(history: HistoryReader, nodes: Sequence[str], since: float) -> Spells:
    """Those that ended after `since`, and those of `nodes` that are still open."""
    spells = Spells(*history.query(_CLOSED, BURN_IN, MAINTENANCE, since)[0])
    still_open = history.query(_OPEN, json.dumps(nodes)) + history.query(_OPEN_BY_OTHERS)
    spells.add([(node, start, STILL_OUT, cause) for node, start, cause in still_open])
    _split_at_failures(spells, history)
    _mark_rack_faults(spells, history)
    return spells


def _seconds(microseconds: str | None) -> Floats:
    return np.fromstring(microseconds or "", np.int64, sep=",") / 1e6


def _split_at_failures(spells: Spells, history: HistoryReader) -> None:
    """Planned work becomes a fault with the first test that fails."""
    columns, nodes, causes = spells.columns, spells.nodes.names, spells.causes.names
    is_planned = is_among(columns.causes, causes, PLANNED_CAUSES)
    if not is_planned.any():
        return
    # A spell began as planned work if such work has the same node, and the same start to a tenth of a second.
    beginnings = np.rint(columns.starts * 10).astype(np.int64) * len(nodes) + columns.nodes
    plans = dict(zip(beginnings[is_planned].tolist(), columns.causes[is_planned].tolist(), strict=True))
    rows = np.flatnonzero(np.isin(beginnings, beginnings[is_planned]) & (columns.starts < columns.ends))
    work = columns.at(rows)
    ends = np.minimum(work.ends, _END_OF_TIME)
    asked = list(zip([nodes[each] for each in work.nodes], work.starts.tolist(), ends.tolist(), strict=True))

    faults = []
    for place, failed, check in history.query(_FIRST_FAILURES, json.dumps(asked)):
        row = rows[place]
        cause = check if is_planned[row] else causes[columns.causes[row]]
        faults.append((nodes[columns.nodes[row]], failed, columns.ends[row], cause))
        columns.ends[row], columns.causes[row] = failed, plans[beginnings[row]]
    spells.add(faults)


def _mark_rack_faults(spells: Spells, history: HistoryReader) -> None:
    columns = spells.columns
    for outage in read_outages(history):
        rows = np.flatnonzero((columns.starts >= outage.start) & (columns.starts <= outage.end))
        rows = rows[np.argsort(columns.starts[rows])]
        first_of_each_tray: dict[str, int] = {}
        for row in rows[np.isin(columns.nodes[rows], spells.nodes.numbers_of(outage.trays))]:
            if spells.causes.names[columns.causes[row]] not in (*PLANNED_CAUSES, BY_A_PERSON, BY_SLURM):
                first_of_each_tray.setdefault(spells.nodes.names[columns.nodes[row]], row)
        own = list(first_of_each_tray.values())
        first, others = spells.causes.numbers_of([RACK_FAULT, WITH_ITS_RACK])
        columns.causes[own], columns.causes[own[:1]] = others, first


def held_gpus(history: HistoryReader) -> list[HeldGpu]:
    held_since: dict[tuple[str, str | None], float] = {}
    ended = []
    for event in history.events(kinds=[Kind.GPU_HELD, Kind.GPU_RELEASED]):
        slot = event.node, event.device
        if event.kind is Kind.GPU_HELD:
            held_since.setdefault(slot, event.time)
        elif slot in held_since:
            ended.append(HeldGpu(event.node, held_since.pop(slot), event.time))
    return ended + [HeldGpu(node, start, STILL_OUT) for (node, _), start in held_since.items()]
