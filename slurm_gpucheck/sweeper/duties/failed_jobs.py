"""Diagnosing the jobs that have failed, to find the nodes that deserve a test."""

import threading
from collections.abc import Sequence
from functools import partial

from slurm_gpucheck.config.watch import WatchSettings
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.jobs.black_holes import black_holes, died_at_once
from slurm_gpucheck.jobs.ended.diagnose import diagnose_ended
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.slurm.model import Job as SlurmJob
from slurm_gpucheck.sweeper import suspicion
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.sweeper.duties import due_among, duty
from slurm_gpucheck.sweeper.suspicion import Suspicion
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import Job

_DUTY = "failed jobs"
_EVERY_SECONDS = 30.0
_WHILE_JOBS_END_SECONDS = 5.0
_RECENT_SECONDS = 300.0  # Slurm without accounting forgets a job after this
_BLACK_HOLE_SECONDS = 1800.0
_MOST_DIAGNOSES = 8  # in one round; an array can fail by the thousand


@duty(_DUTY)
def follow_failed_jobs(view: View) -> Job | None:
    if not view.context.config.section(WatchSettings).failed_jobs:
        return None
    jobs_end = any("completing" in node.states for node in view.nodes.values())
    if not due_among(view, _DUTY, [""], _WHILE_JOBS_END_SECONDS if jobs_end else _EVERY_SECONDS):
        return None
    return partial(_follow, view.context)


def _follow(context: Context, stop: threading.Event) -> None:
    failed = context.slurm.ended_jobs(context.now() - _RECENT_SECONDS, only_failed=True)
    new = _not_seen_before(context, [job for job in failed if job.nodes and suspicion.is_a_users(job)])
    if any(map(died_at_once, new)):
        _act_on(context, _of_black_holes(context, new))
    for job in sorted(new, key=lambda job: -job.node_count)[:_MOST_DIAGNOSES]:
        if not stop.is_set():
            _act_on(context, _of_diagnosis(context, job))


def _not_seen_before(context: Context, failed: Sequence[SlurmJob]) -> list[SlurmJob]:
    """None are new while that cannot be written down, or each round would act on them again."""
    runs = {f"{job.id} {job.start}": job for job in failed}
    seen = set(context.archive.read(lambda history: history.noted(_DUTY, "seen"), None) or ())
    if seen >= runs.keys() or not context.archive.write(
        lambda history: history.note(_DUTY, {"seen": list(runs)})
    ):
        return []
    return [job for run, job in runs.items() if run not in seen]


def _act_on(context: Context, found: list[Suspicion]) -> None:
    if found:
        suspicion.keep_for_test(context, sorted({each.node for each in found}))
        suspicion.record(context, found)


def _of_diagnosis(context: Context, job: SlurmJob) -> list[Suspicion]:
    details = context.slurm.job_details(job.id)
    if details is None or details.state in ("running", "pending"):
        return []
    try:
        diagnosis = diagnose_ended(details, config=context.config)
    except GpucheckError as error:
        log.warning("job %s could not be diagnosed: %s", job.id, error)
        return []
    context.monitor.diagnosed(diagnosis.state.value, diagnosis.cause.value)
    known = _suspected_nodes(context, details.start, job.id)  # by the watch, or as a black hole
    return [
        each for each in suspicion.suspicions_in(diagnosis, job.id, details.uid) if each.node not in known
    ]


def _of_black_holes(context: Context, new: Sequence[SlurmJob]) -> list[Suspicion]:
    """One suspicion for each user's latest job there. A hole that has taken no new job is old news."""
    now, new_ids = context.now(), {job.id for job in new}
    jobs = [*context.slurm.ended_jobs(now - _BLACK_HOLE_SECONDS), *context.slurm.running_jobs()]
    known = _suspected_nodes(context, now - _BLACK_HOLE_SECONDS)
    found = []
    for hole in black_holes(filter(suspicion.is_a_users, jobs), now):
        if new_ids.isdisjoint(job.id for job in hole.jobs) or hole.node in known:
            continue
        latest = {job.uid: job for job in hole.jobs}
        found += [Suspicion(hole.node, hole.evidence, job.id, job.uid) for job in latest.values()]
    return found


def _suspected_nodes(context: Context, since: float | None, job_id: str | None = None) -> set[str]:
    events: list[Event] = context.archive.read(
        lambda history: history.events(job=job_id, kinds=[Kind.SUSPECTED], since=since), []
    )
    return {event.node for event in events}
