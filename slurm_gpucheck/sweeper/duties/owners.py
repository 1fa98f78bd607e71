"""Telling a job's owner that a node had a fault while the job ran.

Hooks name the job in a finding, and the finding reaches the history with the node's journal. The sweeper
alone writes to the job, so the epilogs of many nodes cannot overwrite each other.
"""

import threading
from functools import partial
from typing import NamedTuple

from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.model.reason import MAX_TEXT, PREFIX
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.sweeper.duties import due_among, duty
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import Job
from slurm_gpucheck.system.hostlist import expand

_DUTY = "job owners"
_TOLD = "told owners"  # the history's note, by job and node, of when the fault was found
_RETRY_SECONDS = 10.0
_PATIENCE_SECONDS = 600.0  # for a job that is still ending, or that accounting has not heard of yet
_OLDEST_SECONDS = 86400.0
_KEPT_SECONDS = 30 * 86400.0
_LEFT_BY_THE_JOB = ("leftover-process", "leftover-memory")  # no faults of the node
_ENDED_BADLY = ("failed", "node_fail", "cancelled", "timeout")
_FAULTS_IN_JOBS = (
    'SELECT job, node, "check", message, time FROM events '
    "WHERE kind = 'finding' AND time >= ? AND +job IS NOT NULL AND status = 'fail' ORDER BY id"
)


class Fault(NamedTuple):
    job: str
    node: str
    check: str
    message: str
    time: float

    @property
    def key(self) -> str:
        return f"{self.job} {self.node}"


@duty(_DUTY)
def tell_owners(view: View) -> Job | None:
    faults: dict[str, Fault] = {}
    for fault in view.context.archive.read(partial(_untold, view.at.now), list[Fault]()):
        if view.at.may_intervene(fault.node, fault.check):
            faults.setdefault(fault.key, fault)
    due = due_among(view, _DUTY, list(faults), _RETRY_SECONDS)
    return partial(_tell_all, view.context, [faults[key] for key in due]) if due else None


def _untold(now: float, history: History) -> list[Fault]:
    faults = list(map(Fault._make, history.query(_FAULTS_IN_JOBS, now - _OLDEST_SECONDS)))
    told = history.notes(_TOLD) if faults else {}
    return [fault for fault in faults if fault.key not in told and fault.check not in _LEFT_BY_THE_JOB]


def _tell_all(context: Context, faults: list[Fault], stop: threading.Event) -> None:
    for fault in faults:
        if stop.is_set():
            return
        try:
            is_over = _tell(context.slurm, fault)
        except SlurmError as error:
            log.warning("the owner of job %s was not told of %s's fault: %s", fault.job, fault.node, error)
            is_over = False
        if is_over or context.now() - fault.time > _PATIENCE_SECONDS:
            context.archive.write(partial(_note_as_told, fault, context.now()))


def _tell(slurm: Slurm, fault: Fault) -> bool:
    """False if it is worth another try."""
    job = slurm.job_details(fault.job)
    if job is None:
        return True
    what = f"{one_line(fault.message, MAX_TEXT)} [{fault.check}]"
    if job.state in _ENDED_BADLY:
        text = f"{PREFIX}node {fault.node} had a fault during this job, which may be why it ended: {what}"
        return slurm.set_accounted_admin_comment(job.id, text)
    if job.state in ("pending", "running", "suspended"):
        text = f"{PREFIX}node {fault.node} had a fault during this job: {what}"
        slurm.set_admin_comment(job.id, text)
        if job.state == "running" and fault.node in expand(job.nodes):
            slurm.notify_job(job.id, text)
    return job.state not in ("completing", "configuring")


def _note_as_told(fault: Fault, now: float, history: History) -> None:
    old = [key for key, moment in history.notes(_TOLD).items() if moment < now - _KEPT_SECONDS]
    history.note(_TOLD, {**dict.fromkeys(old), fault.key: fault.time})
