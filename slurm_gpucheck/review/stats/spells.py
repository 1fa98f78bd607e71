"""Reading from the history each spell that a node, or one of its GPUs, spent out of service.

An event that closes a spell has its length and its cause. Opening events are therefore read only for
spells that are still open, or that began as planned work. That halves the rows of a large history.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from slurm_gpucheck.history.model import Kind
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.reason import BURN_IN, MAINTENANCE

HOLD = "hold"  # the cause of a person's hold of a healthy node
PLANNED_CAUSES = (HOLD, BURN_IN, MAINTENANCE)
STILL_OUT = float("inf")

# A plus before `kind` keeps SQLite on the index of nodes.
_CAUSE = f"""coalesce("check", CASE WHEN action IS NULL THEN '{HOLD}' ELSE 'unknown' END)"""
_ITS_OPENING = """FROM events WHERE node = event.node AND +kind = 'drained'
    AND time <= event.time - coalesce(event.seconds - 0.001, 0) ORDER BY time DESC LIMIT 1"""
# One pass over the table gives whole columns, with times in microseconds: rows and floats cost twice as much.
# The opening of planned work comes along, as a spell of no length.
_CLOSED = f"""
SELECT json_group_array(node),
    json_group_array(CAST(1e6 * coalesce(time - seconds, (SELECT time {_ITS_OPENING}), time) AS INTEGER)),
    json_group_array(CAST(1e6 * time AS INTEGER)),
    json_group_array(coalesce("check", (SELECT {_CAUSE} {_ITS_OPENING}), 'unknown'))
FROM events AS event NOT INDEXED
WHERE kind IN ('resumed', 'returned', 'taken', 'back') AND time >= ?
    OR action IS NULL AND kind = 'drained' AND ("check" IS NULL OR "check" IN (?, ?))"""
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
_FIRST_FAILURE = """
SELECT time, coalesce("check", 'unknown') FROM events
WHERE node = ? AND +kind = 'failed' AND time BETWEEN ? AND ? ORDER BY time LIMIT 1"""


class Spells(NamedTuple):
    """As columns, since there can be very many."""

    nodes: list[str]
    starts: list[float]
    ends: list[float]
    causes: list[str]

    def add(self, node: str, start: float, end: float, cause: str) -> None:
        self.nodes.append(node)
        self.starts.append(start)
        self.ends.append(end)
        self.causes.append(cause)


class HeldGpu(NamedTuple):
    node: str
    start: float
    end: float


def node_spells(history: HistoryReader, nodes: Sequence[str], since: float) -> Spells:
    """Those that ended after `since`, and those of `nodes` that are still open."""
    [columns] = history.query(_CLOSED, since, BURN_IN, MAINTENANCE)
    names, starts, ends, causes = map(json.loads, columns)
    spells = Spells(names, [start / 1e6 for start in starts], [end / 1e6 for end in ends], causes)
    for node, start, cause in (*history.query(_OPEN, json.dumps(nodes)), *history.query(_OPEN_BY_OTHERS)):
        spells.add(node, start, STILL_OUT, cause)
    if not set(causes).isdisjoint(PLANNED_CAUSES):
        _split_at_failures(spells, history)
    return spells


def _split_at_failures(spells: Spells, history: HistoryReader) -> None:
    """Planned work becomes a fault with the first test that fails."""
    planned = {
        (node, round(start, 1)): cause
        for node, start, cause in zip(spells.nodes, spells.starts, spells.causes, strict=True)
        if cause in PLANNED_CAUSES
    }
    nodes_with_plans = {node for node, _ in planned}
    for index in [index for index, node in enumerate(spells.nodes) if node in nodes_with_plans]:
        node, cause = spells.nodes[index], spells.causes[index]
        start, end = spells.starts[index], spells.ends[index]
        plan = planned.get((node, round(start, 1)))
        if plan is None or start == end:
            continue
        for failed, check in history.query(_FIRST_FAILURE, node, start, end):
            spells.ends[index], spells.causes[index] = failed, plan
            spells.add(node, failed, end, check if cause in PLANNED_CAUSES else cause)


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
