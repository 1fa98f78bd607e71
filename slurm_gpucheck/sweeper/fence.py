"""Running a job on drained nodes while no user's job can start there.

A reservation goes up first and comes down last. Within it the nodes are undrained only until our job has
started. Whatever cuts this short, `settle` and `Fence.close` put it right, and may be repeated.
"""

import math
import secrets
import threading
from collections import Counter
from functools import partial

from slurm_gpucheck.drain import fence_name, ownership
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.reason import RELEASED, TESTING, Reason
from slurm_gpucheck.remote.steps import Cancelled
from slurm_gpucheck.slurm.job_start import JobStart, end_jobs, poll_seconds
from slurm_gpucheck.slurm.limits import JobBlocked
from slurm_gpucheck.slurm.model import JobRequest, Node
from slurm_gpucheck.sweeper import reason_copies
from slurm_gpucheck.sweeper.context import Context
from slurm_gpucheck.sweeper.planning import JOB_NAME, Batch
from slurm_gpucheck.sweeper.situation import Situation
from slurm_gpucheck.system.hostlist import expand

_UNDRAIN_SHOWS_SECONDS = 2.0
# Should the sweeper die as the job starts, the job drains its nodes again by itself.
_SCRIPT = "#!/bin/sh\nsleep 3\n{drain}\nexec sleep infinity\n"


def name_for(batch: Batch, at: Situation) -> str:
    recent = Counter({check: 0 for incident in batch.incidents.values() for check in incident.owed})
    for incident in batch.incidents.values():
        counts = at.is_recent(incident) and incident.reason.far_end is None  # as the breaker spares a rack
        if incident.reason.action and incident.reason.check and counts:
            recent[incident.reason.check] += 1
    return fence_name.make(secrets.token_hex(4), batch.everyone, batch.incidents, recent)


class Fence:
    def __init__(self, context: Context, name: str) -> None:
        self.context, self.slurm, self.name = context, context.slurm, name
        self._job: JobStart | None = None

    def open(self, batch: Batch, minutes: int, stop: threading.Event) -> tuple[str, Batch]:
        """Returns the id of the running job, and the batch without partners that a site's limit forbade.

        Raises Cancelled if a node changed hands meanwhile.
        """
        self.context.check_lease()
        self.slurm.reserve(self.name, batch.everyone)
        for reservation in batch.replaces:
            self.slurm.delete_reservation(reservation)
        self._verify(batch)
        is_undrained = False
        while True:
            try:
                job = self._submit(batch, minutes)
                if not is_undrained:
                    self._undrain(batch)
                    is_undrained = True
                self._await_start(batch, job, stop)
                break
            except JobBlocked as blocked:
                batch = _with_a_partner_less(batch, blocked)
        self._drain_again(batch, job.job_id)
        return job.job_id, batch

    def _submit(self, batch: Batch, minutes: int) -> JobStart:
        script = _SCRIPT.format(drain=self.slurm.drain_script(list(batch.incidents), str(Reason(TESTING))))
        request = JobRequest.for_nodes(JOB_NAME, (*batch.nodes, *batch.partners), minutes, script, self.name)
        job = JobStart(self.slurm, request, least_minutes=1 + math.ceil(batch.burn_in_seconds / 60))
        self._job = job
        job.submit()
        return job

    def _verify(self, batch: Batch) -> None:
        """Before the job is submitted, since on nodes that are in service it starts at once."""
        fresh = self.slurm.nodes(batch.everyone)
        if len(fresh) < len(batch.everyone) or not all(_is_as_planned(batch, node) for node in fresh):
            raise Cancelled("a node changed before its test began")
        reason_copies.save(self.context, reason_copies.missing(fresh, batch.incidents))

    def _undrain(self, batch: Batch) -> None:
        undrained = self.context.door.open_for_test(list(batch.incidents), partial(_is_as_planned, batch))
        if len(undrained) < len(batch.incidents):
            raise Cancelled("a node changed, or a pause began, before its test")

    def _await_start(self, batch: Batch, job: JobStart, stop: threading.Event) -> None:
        context = self.context
        began = submitted = context.now()
        job_id = job.job_id
        while not job.is_running():
            if job.job_id != job_id:  # it met a limit, and another form of it has been submitted
                job_id, submitted = job.job_id, context.now()
            if stop.is_set():
                raise Cancelled("the test was stopped")
            if context.now() - began > _UNDRAIN_SHOWS_SECONDS and self._any_is_out(batch):
                raise GpucheckError("a node left service before the test job started")
            waited, limit = context.now() - submitted, context.settings.start_seconds
            if waited > limit and not job.try_past_an_unnamed_limit():
                raise GpucheckError(f"the test job did not start in {limit:g} s: {job.waits_for}")
            context.sleep(poll_seconds(waited))

    def _any_is_out(self, batch: Batch) -> bool:
        return any(node.out_of_service for node in self.slurm.nodes(batch.everyone))

    def _drain_again(self, batch: Batch, job_id: str) -> None:
        at, shown, saved = self.context.situation(), {}, {}
        for name, incident in batch.incidents.items():
            paid = incident.reason.word == RELEASED
            testing = Reason(TESTING, f"in job {job_id}", None if paid else incident.reason.check)
            shown[name], saved[name] = at.as_written(incident, testing), at.as_written(incident)

        def is_undrained_or_drained_by_the_job(node: Node) -> bool:
            return not node.out_of_service or ownership.shows(node, Reason(TESTING))

        self.context.door.keep_out(shown, is_undrained_or_drained_by_the_job, saved)

    def end_job(self) -> None:
        if self._job is None:  # a fence that an earlier sweeper, or a failed call, left behind
            job_ids = [job.id for job in self.slurm.jobs_in_reservation(self.name)]
        else:
            job_ids = [self._job.job_id] if self._job.job_id else []
        end_jobs(self.slurm, job_ids, self.context.now, self.context.sleep)

    def close(self) -> None:
        covered = self._covered_reservations()
        self.context.check_lease()
        self.slurm.delete_reservation(self.name)
        if covered:
            self.slurm.retry_jobs_held_by_overlap(covered)

    def _covered_reservations(self) -> list[str]:
        """Other people's, whose jobs this fence has kept off its nodes."""
        active = [reservation for reservation in self.slurm.reservations() if reservation.active]
        fenced = {node for found in active if found.name == self.name for node in expand(found.nodes)}
        return [found.name for found in active if not found.ours and fenced.intersection(expand(found.nodes))]


def _with_a_partner_less(batch: Batch, blocked: JobBlocked) -> Batch:
    """Raises GpucheckError if that cannot help. Each node of the batch then gets a job of its own."""
    if not (blocked.fewer_nodes_may_help and batch.partners):
        raise GpucheckError(str(blocked))
    partners = batch.partners[:-1]
    return batch._replace(partners=partners, no_partner_cause="" if partners else str(blocked))


def _is_as_planned(batch: Batch, node: Node) -> bool:
    incident = batch.incidents.get(node.name)
    if incident is None:
        return node.idle and not node.out_of_service
    is_free = node.idle or "down" in node.states
    has_new_debt = node.our_reason is not None and not node.our_reason.owed <= incident.owed
    return is_free and ownership.shows(node, incident.reason) and not has_new_debt
