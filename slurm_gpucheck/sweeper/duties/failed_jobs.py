"""Diagnosing the jobs that have failed, to find the nodes that deserve a test.

A job is diagnosed while its epilogs run, if it is seen then, since its nodes have no other job yet.
It is diagnosed again when it is over, since only then is Slurm's record whole.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from slurm_gpucheck.config.watch import WatchSettings
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.jobs.black_holes import black_holes, died_at_once
from slurm_gpucheck.jobs.diagnosis import Diagnosis
from slurm_gpucheck.jobs.ended.diagnose import diagnose_ended
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.slurm.model import Job as SlurmJob
from slurm_gpucheck.slurm.model import JobDetails
from slurm_gpucheck.sweeper import suspicion
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.sweeper.duties import due_among, duty
from slurm_gpucheck.sweeper.suspicion import Suspicion
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import Job, Workers
from slurm_gpucheck.system.hostlist import expand

J = TypeVar("J", bound=SlurmJob | JobDetails)
_FAILED, _COMPLETING = "failed jobs", "completing jobs"
_FAILED_SECONDS, _COMPLETING_SECONDS = 30.0, 3.0  # between two rounds
_REST_FACTOR = 9  # squeue makes slurmctld send its whole job table, so it gets a tenth of the time at most
_RECENT_SECONDS = 300.0  # Slurm without accounting forgets a job after this
_BLACK_HOLE_SECONDS = 1800.0
_MOST_DIAGNOSES = 16  # in one round; an array can fail by the thousand
_DIAGNOSES_AT_ONCE = 4
_READING_SECONDS = 20.0  # for a completing job's files; its epilogs do not wait longer
_acting = threading.Lock()  # both duties can have the same job in hand


@duty(_FAILED)
def follow_failed_jobs(view: View) -> Job | None:
    is_on = view.context.config.section(WatchSettings).failed_jobs
    if is_on and due_among(view, _FAILED, [""], _FAILED_SECONDS):
        return partial(_follow_failed, view.context, view.workers)
    return None


@duty(_COMPLETING)
def follow_completing_jobs(view: View) -> Job | None:
    is_on = view.context.config.section(WatchSettings).failed_jobs
    jobs_end = is_on and any("completing" in node.states for node in view.nodes.values())
    if jobs_end and due_among(view, _COMPLETING, [""], _COMPLETING_SECONDS):
        return partial(_follow_completing, view.context, view.workers)
    return None


@contextmanager
def _then_rest(workers: Workers, duty_name: str) -> Iterator[None]:
    began = time.monotonic()
    yield
    workers.rest(duty_name, _REST_FACTOR * (time.monotonic() - began))


def _follow_failed(context: Context, workers: Workers, stop: threading.Event) -> None:
    with _then_rest(workers, _FAILED):
        failed = context.slurm.ended_jobs(context.now() - _RECENT_SECONDS, only_failed=True)
    new = _take_unseen(context, _FAILED, failed)
    _test_black_holes(context, new)
    for job in new:
        details = None if stop.is_set() else context.slurm.job_details(job.id)
        if details is None or details.state in ("running", "pending"):
            continue
        if diagnosis := _test_suspects(context, details):
            context.monitor.diagnosed(diagnosis.state.value, diagnosis.cause.value)


def _follow_completing(context: Context, workers: Workers, stop: threading.Event) -> None:
    with _then_rest(workers, _COMPLETING):
        completing = context.slurm.completing_jobs()
    failed = [job for job in completing if job.exit_code or job.signal or job.derived_exit_code]
    new = _take_unseen(context, _COMPLETING, failed)
    _test_black_holes(context, [_as_failed(job) for job in new if job.exit_code])
    with ThreadPoolExecutor(_DIAGNOSES_AT_ONCE) as pool:
        list(pool.map(partial(_test_suspects, context, seconds=_READING_SECONDS), new))


def _as_failed(job: JobDetails) -> SlurmJob:
    """What Slurm will list once the job's epilogs have ended."""
    return SlurmJob(
        job.id, "failed", nodes=job.nodes, name=job.name, start=job.start, end=job.end, uid=job.uid
    )


def _take_unseen(context: Context, topic: str, jobs: Sequence[J]) -> list[J]:
    """The largest jobs first; the rest stay for the next round.

    None is given while that cannot be written down, or each round would act on it again.
    """
    runs = {f"{job.id} {job.start}": job for job in jobs if job.nodes and suspicion.is_a_users(job)}
    if not runs:
        return []
    seen = runs.keys() & (context.archive.read(lambda history: history.noted(topic, "seen"), None) or ())
    unseen = [run for run in runs if run not in seen]
    taken = sorted(unseen, key=lambda run: -len(expand(runs[run].nodes)))[:_MOST_DIAGNOSES]
    if taken and context.archive.write(lambda history: history.note(topic, {"seen": [*seen, *taken]})):
        return [runs[run] for run in taken]
    return []


def _test_suspects(context: Context, job: JobDetails, seconds: float | None = None) -> Diagnosis | None:
    try:
        diagnosis = diagnose_ended(job, config=context.config, seconds=seconds)
    except GpucheckError as error:
        log.warning("job %s could not be diagnosed: %s", job.id, error)
        return None
    _act_on(context, suspicion.suspicions_in(diagnosis, job.id, job.uid), job.start, job.id)
    return diagnosis


def _test_black_holes(context: Context, new: Sequence[SlurmJob]) -> None:
    """One suspicion for each user's latest job there. A hole that has taken no new job is old news."""
    if not any(map(died_at_once, new)):
        return
    now, new_ids = context.now(), {job.id for job in new}
    since = now - _BLACK_HOLE_SECONDS
    listed = [*context.slurm.ended_jobs(since), *context.slurm.running_jobs()]
    jobs = [*(job for job in listed if job.id not in new_ids), *new]
    found = []
    for hole in black_holes(filter(suspicion.is_a_users, jobs), now):
        if not new_ids.isdisjoint(job.id for job in hole.jobs):
            latest = {job.uid: job for job in hole.jobs}
            found += [Suspicion(hole.node, hole.evidence, job.id, job.uid) for job in latest.values()]
    _act_on(context, found, since)


def _act_on(context: Context, found: list[Suspicion], since: float | None, job_id: str | None = None) -> None:
    """Leaves out the nodes that were suspected since then, in that job if one is given."""
    if not found:
        return
    with _acting:
        events: list[Event] = context.archive.read(
            lambda history: history.events(job=job_id, kinds=[Kind.SUSPECTED], since=since), []
        )
        known = {event.node for event in events}
        if news := [each for each in found if each.node not in known]:
            suspicion.keep_for_test(context, sorted({each.node for each in news}))
            suspicion.record(context, news)
