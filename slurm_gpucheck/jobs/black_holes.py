"""Nodes on which different users' jobs keep dying within seconds, while those users' jobs run elsewhere."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from slurm_gpucheck.slurm.model import Job
from slurm_gpucheck.system.hostlist import expand

QUICK_SECONDS = 60.0
LEAST_DEATHS, LEAST_USERS = 3, 2
_DEATHS = ("failed", "node_fail", "boot_fail")


class BlackHole(NamedTuple):
    node: str
    jobs: tuple[Job, ...]  # that died there in a row, oldest first

    @property
    def evidence(self) -> str:
        users = {job.uid for job in self.jobs}
        return f"{len(self.jobs)} jobs of {len(users)} users in a row died there within {QUICK_SECONDS:.0f} s"


def died_at_once(job: Job) -> bool:
    if job.state not in _DEATHS or job.start is None or job.end is None:
        return False
    return job.end - job.start <= QUICK_SECONDS


def black_holes(jobs: Iterable[Job], now: float) -> list[BlackHole]:
    """`jobs` are those that ended of late, and those that run."""
    started = sorted((job for job in jobs if job.start and job.nodes), key=lambda job: job.start or 0)
    nodes_of = {job.id: set(expand(job.nodes)) for job in started}
    in_a_row: dict[str, list[Job]] = defaultdict(list)
    outcomes: dict[int | None, list[tuple[Job, bool]]] = defaultdict(list)  # by user: a job, and if it died
    for job in started:
        died = died_at_once(job)
        if not died and not _got_going(job, now):
            continue
        outcomes[job.uid].append((job, died))
        for node in nodes_of[job.id]:
            if died:
                in_a_row[node].append(job)
            else:
                in_a_row.pop(node, None)

    def dies_elsewhere_too(uid: int | None, node: str) -> bool:
        elsewhere = [died for job, died in outcomes[uid] if node not in nodes_of[job.id]]
        return 2 * sum(elsewhere) > len(elsewhere)

    holes = []
    for node, deaths in sorted(in_a_row.items()):
        if len({job.uid for job in deaths}) < LEAST_USERS:
            continue
        users = {uid for uid in {job.uid for job in deaths} if not dies_elsewhere_too(uid, node)}
        telling = tuple(job for job in deaths if job.uid in users)
        if len(telling) >= LEAST_DEATHS and len(users) >= LEAST_USERS:
            holes.append(BlackHole(node, telling))
    return holes


def _got_going(job: Job, now: float) -> bool:
    """A job that was cancelled at once, or has only just begun, says nothing about its nodes."""
    end = now if job.state == "running" or job.end is None else job.end
    return job.state == "completed" or end - (job.start or end) > QUICK_SECONDS
