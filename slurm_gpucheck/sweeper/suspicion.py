"""What follows when a job's diagnosis points to a node: a record, a message and a test, but never a drain."""

import math
import os
import pwd
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from slurm_gpucheck.drain import suspects
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.jobs.diagnosis import Diagnosis
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.slurm.model import Job, JobDetails
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.system.hostlist import expand

_TOPIC = "suspect tested"
# A job's output and processes are its owner's, who could point at any of its nodes. These bound the cost.
_MOST_NODES_A_JOB = 4
_MOST_RESERVED = 8
_SECONDS_BETWEEN_TESTS = 6 * 3600.0
_LONGEST_WAIT_SECONDS = 7 * 86400.0
_SPARE_MINUTES = 60


class Suspicion(NamedTuple):
    node: str
    evidence: str
    job: str
    uid: int | None  # of the job's owner
    device: str | None = None


def suspicions_in(diagnosis: Diagnosis, job_id: str, uid: int) -> list[Suspicion]:
    """What many nodes have in common is no single node's fault."""
    found = {
        culprit.node: Suspicion(culprit.node, culprit.evidence, job_id, uid, culprit.device)
        for culprit in reversed(diagnosis.culprits)
        if culprit.suspect_node and culprit.node and culprit.node in diagnosis.nodes
    }
    return sorted(found.values()) if len(found) <= _MOST_NODES_A_JOB else []


def record(context: Context, found: Sequence[Suspicion]) -> None:
    """The actor is the job's owner, which lets `history --suspects` count different users."""
    events = [
        Event(
            context.now(),
            each.node,
            Kind.SUSPECTED,
            one_line(each.evidence, 300),
            job=each.job,
            actor=user_name(each.uid),
            device=each.device,
        )
        for each in found
    ]
    context.archive.keep({}, *events)
    for event in {event.node: event for event in events}.values():
        log.info("%s %s in job %s: %s", event.node, event.kind, event.job, event.message)
        context.monitor.notify("suspected", [event.node], None, f"job {event.job}: {event.message}")


def keep_for_test(context: Context, nodes: Sequence[str]) -> None:
    """Reserves those that are in service, so that they are tested before their next job."""
    if not nodes:
        return
    reservations, now = context.slurm.reservations(), context.now()
    at = context.situation(reservations)
    reserved = suspects.reserved(reservations)
    tested: dict[str, float] = context.archive.read(lambda history: history.notes(_TOPIC), {})
    due = [
        node.name
        for node in context.slurm.nodes(nodes)
        if at.may_intervene(node.name)
        and not node.out_of_service
        and node.name not in reserved
        and abs(now - tested.get(node.name, -math.inf)) >= _SECONDS_BETWEEN_TESTS
    ]
    due = sorted(due)[: max(0, _MOST_RESERVED - len(reserved))]
    if not due:
        return
    waits = _seconds_until_free(context.slurm.running_jobs(), now)
    for name in due:
        context.check_lease()
        suspects.reserve(context.slurm, name, math.ceil(waits[name] / 60) + _SPARE_MINUTES)
    context.archive.write(lambda history: history.note(_TOPIC, dict.fromkeys(due, now)))


def _seconds_until_free(running: Sequence[Job], now: float) -> dict[str, float]:
    """Only jobs across nodes are waited for. A small job leaves GPUs free, which the wait would waste."""
    waits: dict[str, float] = defaultdict(float)
    for job in running:
        if job.node_count > 1:
            left = min(_LONGEST_WAIT_SECONDS, (job.end or math.inf) - now)
            for node in expand(job.nodes):
                waits[node] = max(waits[node], left)
    return waits


def is_a_users(job: Job | JobDetails) -> bool:
    """Not one of the sweeper's own tests."""
    return not (job.uid == os.getuid() and job.name.startswith("gpucheck"))


def user_name(uid: int | None) -> str:
    try:
        return pwd.getpwuid(uid).pw_name if uid is not None else "unknown"
    except KeyError:
        return str(uid)
