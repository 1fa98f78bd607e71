"""Running a job on drained nodes while no user's job can start there.

A reservation goes up first and comes down last. Within it the nodes are undrained only until our job has
started. Whatever cuts this short, `settle` and `Fence.close` put it right, and may be repeated.
"""

import secrets
import threading
from collections import Counter

from slurm_gpucheck.drain import fence_name, ownership
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.reason import RELEASED, TESTING, Reason
from slurm_gpucheck.remote.steps import Cancelled
from slurm_gpucheck.slurm.model import JobRequest, Node
from slurm_gpucheck.sweeper import reason_copies
from slurm_gpucheck.sweeper.context import Context
from slurm_gpucheck.sweeper.planning import JOB_NAME, Batch
from slurm_gpucheck.sweeper.situation import Situation

_POLL_SECONDS = 0.1
_UNDRAIN_SHOWS_SECONDS = 2.0
_END_SECONDS = 15.0
# Should the sweeper die as the job starts, the job drains its nodes again by itself.
_SCRIPT = "#!/bin/sh\nsleep 3\n{drain}\nexec sleep infinity\n"


def name_for(batch: Batch, at: Situation) -> str:
    recent = Counter({check: 0 for incident in batch.incidents.values() for check in incident.owed})
    for incident in batch.incidents.values():
        if incident.reason.action and incident.reason.check and at.is_recent(incident):
            recent[incident.reason.check] += 1
    return fence_name.make(secrets.token_hex(4), batch.everyone, batch.incidents, recent)


class Fence:
    def __init__(self, context: Context, name: str) -> None:
        self.context, self.slurm, self.name = context, context.slurm, name

    def open(self, batch: Batch, minutes: int, stop: threading.Event) -> str:
        """Returns the id of the running job. Raises Cancelled if a node changed hands meanwhile."""
        self.context.check_lease()
        self.slurm.reserve(self.name, batch.everyone)
        for reservation in batch.replaces:
            self.slurm.delete_reservation(reservation)
        drain = self.slurm.drain_script(list(batch.incidents), str(Reason(TESTING)))
        nodes = (*batch.nodes, *batch.partners)
        job_id = self.slurm.submit(
            JobRequest.for_nodes(JOB_NAME, nodes, minutes, _SCRIPT.format(drain=drain), self.name)
        )
        self._undrain(batch)
        self._await_start(batch, job_id, stop)
        self._drain_again(batch, job_id)
        return job_id

    def _undrain(self, batch: Batch) -> None:
        def is_as_planned(node: Node) -> bool:
            incident = batch.incidents.get(node.name)
            if incident is None:
                return node.idle and not node.out_of_service
            is_free = node.idle or "down" in node.states
            has_new_debt = node.our_reason is not None and not node.our_reason.owed <= incident.owed
            return is_free and ownership.shows(node, incident.reason) and not has_new_debt

        fresh = self.slurm.nodes(batch.everyone)
        if len(fresh) < len(batch.everyone) or not all(map(is_as_planned, fresh)):
            raise Cancelled("a node changed before its test began")
        reason_copies.save(self.context, reason_copies.missing(fresh, batch.incidents))
        if len(self.context.door.open_for_test(list(batch.incidents), is_as_planned)) < len(batch.incidents):
            raise Cancelled("a node changed, or a pause began, before its test")

    def _await_start(self, batch: Batch, job_id: str, stop: threading.Event) -> None:
        context, began = self.context, self.context.now()
        while True:
            job, waited = self.slurm.job(job_id), context.now() - began
            if job and job.state == "running" and job.reason != "Prolog":
                return
            if not job or job.state not in ("pending", "configuring", "running"):
                raise GpucheckError("the test job ended as it began: does the site's prolog fail?")
            if stop.is_set():
                raise Cancelled("the test was stopped")
            if waited > _UNDRAIN_SHOWS_SECONDS and self._any_is_out(batch):
                raise GpucheckError("a node left service before the test job started")
            if waited > context.settings.start_seconds:
                limit = context.settings.start_seconds
                raise GpucheckError(f"the test job did not start in {limit:g} s: {job.reason}")
            context.sleep(_POLL_SECONDS + waited / 10)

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
        """A job that stays completing, as on a dead node, can no longer do harm."""
        jobs = self.slurm.jobs_in_reservation(self.name)
        if not jobs:
            return
        self.slurm.cancel([job.id for job in jobs])
        began = self.context.now()
        while self.slurm.jobs_in_reservation(self.name):
            waited = self.context.now() - began
            if waited > _END_SECONDS:
                return
            self.context.sleep(_POLL_SECONDS + waited / 4)

    def close(self) -> None:
        self.context.check_lease()
        self.slurm.delete_reservation(self.name)
