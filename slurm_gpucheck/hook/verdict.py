"""Acting on a hook's report in Slurm: the drain or the comment in its place, and word of new warnings."""

import time
from collections.abc import Callable
from contextlib import suppress

from slurm_gpucheck.config import Config, by_node
from slurm_gpucheck.drain import extra
from slurm_gpucheck.drain.door import Door, Outcome
from slurm_gpucheck.hook import log, markers
from slurm_gpucheck.hook.markers import PUBLISHED, UNANNOUNCED
from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.model.reason import PREFIX, Reason, Withheld
from slurm_gpucheck.model.results import Finding, Report, Status
from slurm_gpucheck.model.snapshot import Job
from slurm_gpucheck.slurm import backends
from slurm_gpucheck.slurm.interface import Slurm

_DRAIN_SECONDS = 12.0  # more than the 10 s in which Slurm's commands give up by themselves
_NOTE_SECONDS = 3.0  # a comment or a note is not worth a slow prolog


class Verdict:
    """`act_on` may raise SlurmError; the hook then exits 0, as a slow controller is no fault of the node."""

    def __init__(
        self,
        config: Config,
        phase: str,
        job: Job | None,
        deadline: float,
        say: Callable[[int, str], None],
        requeue: Callable[[], None],
    ) -> None:
        self.config, self.phase, self.job, self.deadline = config, phase, job, deadline
        self.say, self.requeue = say, requeue

    def act_on(self, report: Report, journal_grew: bool) -> None:
        if journal_grew:
            markers.write(UNANNOUNCED, "yes")
        observed = tuple(finding for finding in report.findings if finding.observed)
        enforced = tuple(f for f in report.failures if by_node.enforces(self.config, f.check))
        if enforced:
            self._enforce(report._replace(findings=enforced))
        elif report.failures or observed:
            self._observe(report.node, Reason.of(_failing(report, report.failures + observed)))
        elif all(finding.status is not Status.UNKNOWN for finding in report.findings):
            self._clear_comment(report.node)
        if journal_grew:
            self._announce_journal(report.node)

    def _announce_journal(self, name: str) -> None:
        """Asks the sweeper to fetch it. If Slurm does not answer, a later periodic check asks again."""
        try:
            stamp = f"{time.time():.3f}"
            self._door(_NOTE_SECONDS).set_note([name], extra.JOURNAL, stamp, lambda node: True)
        except SlurmError as error:
            self.say(log.NOTICE, f"the sweeper has not been told of this yet: {error}")
        else:
            markers.write(UNANNOUNCED, "")

    def _door(self, seconds: float) -> Door:
        deadline = min(self.deadline - 0.5, time.monotonic() + seconds)
        return Door(self.config, backends.connect(self.config, deadline))

    def _enforce(self, report: Report) -> None:
        door = self._door(_DRAIN_SECONDS)
        outcome, reason, node, why = door.drain(report)
        if outcome is Outcome.HELD_BACK:
            self.say(log.WARNING, f"{why}: would drain: {reason}")
            markers.write(PUBLISHED, why)
            return
        if outcome is Outcome.UNDER_TEST:
            self.say(log.NOTICE, "not draining: the sweeper is testing this node")
            return
        if outcome is Outcome.DRAINED:
            self.say(log.ERROR, f"drained: {reason}")
        else:
            self.say(log.NOTICE, f"already out of service, and the reason stays: {node.reason}")
        if self.phase == "prolog":
            # Slurm would write "Prolog error" over the reason of a node that is not drained.
            if outcome is Outcome.DRAINED or "drain" in node.states:
                self.requeue()
            if self.job:  # an epilog is too late: Slurm refuses to update a job that has ended
                self._tell_owner(door.slurm, self.job.id, node.name, reason)
        door.show_withheld(node, None)
        markers.write(PUBLISHED, "")

    def _tell_owner(self, slurm: Slurm, job_id: str, name: str, reason: Reason) -> None:
        """srun prints the message. A batch job has no output yet, so its owner has only the comment."""
        fault = str(reason).removeprefix(PREFIX)
        told = f"{PREFIX}{name}: {fault}: a fault of the node, not of this job, which did not start there"
        slurm.set_admin_comment(job_id, told)
        with suppress(SlurmError):
            slurm.notify_job(job_id, told)

    def _observe(self, name: str, reason: Reason) -> None:
        """Slurm is called only when the verdict changes."""
        self.say(log.WARNING, f"observe: would drain: {reason}")
        verdict = f"observe {reason.word} {reason.check}"
        if markers.read(PUBLISHED) != verdict:
            door = self._door(_NOTE_SECONDS)
            is_shown = door.show_withheld(door.slurm.node(name), Withheld("observe", reason))
            markers.write(PUBLISHED, verdict if is_shown else "")

    def _clear_comment(self, name: str) -> None:
        if markers.read(PUBLISHED):
            door = self._door(_NOTE_SECONDS)
            door.show_withheld(door.slurm.node(name), None)
            markers.write(PUBLISHED, "")


def _failing(report: Report, faults: tuple[Finding, ...]) -> Report:
    return report._replace(findings=tuple(fault._replace(status=Status.FAIL) for fault in faults))
