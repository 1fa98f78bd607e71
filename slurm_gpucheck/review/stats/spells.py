"""Reading from the history each spell that a node, or one of its GPUs, spent out of service.

An event that closes a spell has its length and its cause. Opening events are therefore read only for
spells that are still open, or that began as planned work. That halves the rows of a large history.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from slurm_gpucheck.history.model import Kind
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.reason import BURN_IN, MAINTENANCE

HOLD = "hold"  # the cause of a person's hold of a healthy node
PLANNED_CAUSES = (HOLD, BURN_IN, MAINTENANCE)
STILL_OUT = float("inf")

Spell = tuple[str, float, float, str]  # node, start, end and cause; a plain tuple, as there are very many

# A plus before `kind` keeps SQLite on the index of nodes.
_CAUSE = f"""coalesce("check", CASE WHEN action IS NULL THEN '{HOLD}' ELSE 'unknown' END)"""
_ITS_OPENING = """FROM events WHERE node = closing.node AND +kind = 'drained'
    AND time <= closing.time - coalesce(closing.seconds - 0.001, 0) ORDER BY time DESC LIMIT 1"""
# Where a large share of the rows is wanted, the table's own order is faster than any index.
_CLOSED = f"""
SELECT node, coalesce(time - seconds, (SELECT time {_ITS_OPENING}), time), time,
    coalesce("check", (SELECT {_CAUSE} {_ITS_OPENING}), 'unknown')
FROM events AS closing NOT INDEXED WHERE kind IN ('resumed', 'returned', 'taken', 'back') AND time >= ?"""
_LAST_CLOSING = """
SELECT time, id FROM events WHERE node = ? AND +kind IN ('resumed', 'returned', 'taken')
ORDER BY time DESC, id DESC LIMIT 1"""
_NEXT_OPENING = f"""
SELECT time, {_CAUSE} FROM events WHERE node = ?1 AND +kind = 'drained'
    AND time >= ?2 AND (time > ?2 OR id > ?3) ORDER BY time, id LIMIT 1"""
_OPEN_BY_OTHERS = """
SELECT node, time, "check" FROM (
    SELECT node, time, "check", kind, max(id) FROM events WHERE kind IN ('out', 'back') GROUP BY node
) WHERE kind = 'out'"""
_PLANNED_OPENINGS = f"""
SELECT node, time, {_CAUSE} FROM events NOT INDEXED
WHERE action IS NULL AND kind = 'drained' AND ("check" IS NULL OR "check" IN (?, ?))"""
_FIRST_FAILURE = """
SELECT time, coalesce("check", 'unknown') FROM events
WHERE node = ? AND +kind = 'failed' AND time BETWEEN ? AND ? ORDER BY time LIMIT 1"""


class HeldGpu(NamedTuple):
    node: str
    start: float
    end: float


def node_spells(history: HistoryReader, nodes: Iterable[str], since: float) -> list[Spell]:
    """Those that ended after `since`, and those of `nodes` that are still open."""
    spells: list[Spell] = [*history.query(_CLOSED, since), *_open_spells(history, nodes)]
    openings = history.query(_PLANNED_OPENINGS, BURN_IN, MAINTENANCE)
    planned = {(node, round(start, 1)): cause for node, start, cause in openings}
    nodes_with_plans = {node for node, _ in planned}
    for index, (node, start, end, cause) in enumerate(tuple(spells)):
        if node not in nodes_with_plans or (node, round(start, 1)) not in planned:
            continue
        # Planned work becomes a fault with the first test that fails.
        for failed, check in history.query(_FIRST_FAILURE, node, start, end):
            spells[index] = (node, start, failed, planned[node, round(start, 1)])
            spells.append((node, failed, end, check if cause in PLANNED_CAUSES else cause))
    return spells


def _open_spells(history: HistoryReader, nodes: Iterable[str]) -> Iterator[Spell]:
    for node in nodes:
        [last_closing] = history.query(_LAST_CLOSING, node) or [(0, 0)]
        for start, cause in history.query(_NEXT_OPENING, node, *last_closing):
            yield node, start, STILL_OUT, cause
    for node, start, cause in history.query(_OPEN_BY_OTHERS):
        yield node, start, STILL_OUT, cause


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
