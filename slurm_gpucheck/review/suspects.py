"""Ranking nodes by their drains, their Xids and the failed jobs that they shared."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.slurm.commands import CommandSlurm
from slurm_gpucheck.slurm.model import Job
from slurm_gpucheck.system.hostlist import expand

_DRAIN_WEIGHT = 3


class Suspect(NamedTuple):
    node: str
    score: float
    drains: int
    xids: int
    failed_jobs: int


def failed_jobs(slurm: CommandSlurm, since: float) -> list[Job]:
    """Without an accounting database, those that slurmctld still remembers."""
    try:
        start = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(since))
        return slurm.accounted_jobs("--state=F,NF", f"--starttime={start}", "--endtime=now")
    except SlurmError:
        return slurm.jobs("--states=F,NF")


def rank(history: HistoryReader, jobs: Iterable[Job], since: float) -> list[Suspect]:
    """A failed job is shared among its nodes. One on a single node, or a node's only one, says nothing."""
    drains, xids = (
        Counter(
            dict(
                history.query(
                    f"SELECT node, count(*) FROM events WHERE {which} AND time >= ? GROUP BY 1", since
                )
            )
        )
        for which in (
            "kind = 'drained'",
            "\"check\" IN ('xid', 'sxid') AND +kind = 'finding' AND actor = 'hook'",
        )
    )
    shares = defaultdict(list)
    for nodes in (expand(job.nodes) for job in jobs):
        for node in nodes if len(nodes) > 1 else ():
            shares[node].append(1 / len(nodes))
    blame = {node: sum(parts) for node, parts in shares.items() if len(parts) > 1}
    suspects = (
        Suspect(
            n,
            round(_DRAIN_WEIGHT * drains[n] + xids[n] + blame.get(n, 0), 2),
            drains[n],
            xids[n],
            len(shares[n]),
        )
        for n in {*drains, *xids, *blame}
    )
    return sorted(suspects, key=lambda suspect: (-suspect.score, suspect.node))
