"""Ranking nodes by their drains, their Xids, and the jobs that pointed to them or failed on them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from slurm_gpucheck.history.racks import read_outages
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.reason import PLANNED
from slurm_gpucheck.slurm.model import Job
from slurm_gpucheck.system.hostlist import expand

_DRAIN_WEIGHT = 3
_CULPRIT_WEIGHT = 2
# Planned work is no fault. Nor is a person's hold, whose check is NULL and so fails this test too.
_DRAINS = f"kind = 'drained' AND \"check\" NOT IN {PLANNED}"
# The plus makes SQLite use the index of checks, which is far narrower than that of kinds.
_XIDS = "\"check\" IN ('xid', 'sxid') AND +kind = 'finding' AND actor = 'hook'"


class Suspect(NamedTuple):
    node: str
    score: float
    drains: int
    xids: int
    failed_jobs: int
    culprit_jobs: int  # that pointed to the node; 0 unless two users' jobs did


def rank(history: HistoryReader, failed_jobs: Iterable[Job], since: float) -> list[Suspect]:
    """The highest score first."""
    drains = _events_by_node(history, _DRAINS, since)
    xids = _events_by_node(history, _XIDS, since)
    shares = _shares_of_blame(failed_jobs)
    # One failed job says nothing about a node.
    blame = {node: sum(parts) for node, parts in shares.items() if len(parts) > 1}
    culprits = _culprit_jobs(history, since)
    suspects = []
    for node in {*drains, *xids, *blame, *culprits}:
        score = (
            _DRAIN_WEIGHT * drains[node] + _CULPRIT_WEIGHT * culprits[node] + xids[node] + blame.get(node, 0)
        )
        failed = len(shares.get(node, ()))
        suspects.append(Suspect(node, round(score, 2), drains[node], xids[node], failed, culprits[node]))
    return sorted(suspects, key=lambda suspect: (-suspect.score, suspect.node))


def _events_by_node(history: HistoryReader, condition: str, since: float) -> Counter[str]:
    """What came in the course of a rack's incident says nothing about its trays."""
    select = f"SELECT node, count(*) FROM events WHERE {condition} AND time >= ?"
    counts = Counter(dict(history.query(f"{select} GROUP BY 1", since)))
    of_a_rack = f"{select} AND time <= ? AND node IN (SELECT value FROM json_each(?)) GROUP BY 1"
    for trays, start, end in read_outages(history):
        counts -= Counter(dict(history.query(of_a_rack, max(since, start), end, json.dumps(trays))))
    return counts


def _culprit_jobs(history: HistoryReader, since: float) -> Counter[str]:
    """What only one user's jobs point to may be that user's bug. Such an event's actor is the job's owner."""
    rows = history.query(
        "SELECT node, count(DISTINCT job) FROM events WHERE kind = 'suspected' AND time >= ? "
        "GROUP BY 1 HAVING count(DISTINCT actor) > 1",
        since,
    )
    return Counter(dict(rows))


def _shares_of_blame(failed_jobs: Iterable[Job]) -> dict[str, list[float]]:
    """Each job's nodes share its blame. A job on one node is left out, as that is mostly its user's bug."""
    shares = defaultdict(list)
    for job in failed_jobs:
        nodes = expand(job.nodes)
        if len(nodes) > 1:
            for node in nodes:
                shares[node].append(1 / len(nodes))
    return shares
