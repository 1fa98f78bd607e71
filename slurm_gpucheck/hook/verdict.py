"""Acting on a hook's report in Slurm: drain the node, or publish the drain that was withheld."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.drain.restraint import restrain
from slurm_gpucheck.hook import log
from slurm_gpucheck.hook.run import PUBLISHED
from slurm_gpucheck.model.reason import PREFIX, Reason, Withheld
from slurm_gpucheck.model.results import Finding, Report, Status
from slurm_gpucheck.model.snapshot import Job
from slurm_gpucheck.node import state
from slurm_gpucheck.slurm.commands import CommandSlurm
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.slurm.runner import Runner
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.files import write_atomically
from slurm_gpucheck.system.hostlist import expand

_DRAIN_SECONDS = 12.0  # more than the 10 s in which Slurm's commands give up by themselves
_COMMENT_SECONDS = 3.0  # a comment is not worth a slow prolog


class Verdict:
    """Any call may raise SlurmError; the hook then exits 0, as a slow controller is no fault of the node."""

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

    def act_on(self, report: Report) -> None:
        observed = tuple(finding for finding in report.findings if finding.observed)
        if report.failures and self.config.mode == "enforce":
            self._enforce(report)
        elif report.failures or observed:
            self._withhold("observe", _only(report, report.failures + observed))
        elif all(finding.status is not Status.UNKNOWN for finding in report.findings):
            self._publish(report.node, "", "")

    def _connect(self, seconds: float) -> CommandSlurm:
        deadline = min(self.deadline - 0.5, time.monotonic() + seconds)
        return CommandSlurm(Runner(self.config.section(SlurmSettings), deadline))

    def _enforce(self, report: Report) -> None:
        slurm = self._connect(_DRAIN_SECONDS)
        allowed, why = restrain(self.config, slurm, report.failures)
        if not allowed:
            self._withhold(why, report)
            return
        report = _only(report, allowed)
        if _is_under_test(slurm, report.node):
            self.say(log.NOTICE, "not draining: the sweeper is testing this node")
            return
        node = slurm.node(report.node)  # afresh, just before the write
        written = not node.out_of_service or _is_outranked(node, report)
        if written:
            slurm.drain([node.name], report.reason)
            self.say(log.ERROR, f"drained: {report.reason}")
        else:
            self.say(log.NOTICE, f"already out of service, and the reason stays: {node.reason}")
        # Slurm writes "Prolog error" over the reason of a node that is not yet drained.
        if self.phase == "prolog" and (written or "drain" in node.states):
            self.requeue()
        if self.job and self.phase == "prolog":  # Slurm refuses to update a job that has ended
            told = f"{PREFIX}{node.name}: {report.reason.removeprefix(PREFIX)}"
            slurm.set_admin_comment(self.job.id, told)
        self._publish(report.node, "", "")

    def _withhold(self, why: str, report: Report) -> None:
        self.say(log.WARNING, f"{why}: would drain: {report.reason}")
        reason, lead = Reason.parse(report.reason), report.lead
        if reason and lead:  # figures in the text move all the time, so they are no part of the verdict
            verdict = f"{why} {reason.word} {reason.check} {lead.device}"
            self._publish(report.node, verdict, str(Withheld(why, reason)))

    def _publish(self, name: str, verdict: str, comment: str) -> None:
        """Sets or clears the node's Comment when the verdict changes, unless it is someone else's."""
        marker = state.path_of(PUBLISHED)
        if (sysfs.text(marker) or "") == verdict:
            return
        slurm = self._connect(_COMMENT_SECONDS)
        current = slurm.node(name).comment
        ours = not current or Withheld.parse(current) is not None
        if ours and current != comment:
            slurm.set_comment(name, comment)
        with suppress(OSError):
            if verdict and ours:
                write_atomically(marker, verdict)
            else:
                os.unlink(marker)


def _only(report: Report, faults: tuple[Finding, ...]) -> Report:
    return report._replace(findings=tuple(fault._replace(status=Status.FAIL) for fault in faults))


def _is_outranked(node: Node, report: Report) -> bool:
    """Only a reason of ours gives way, and only to a costlier action. A DOWN node's may be a person's."""
    action = node.our_reason.action if node.our_reason and "down" not in node.states else None
    return action is not None and action.rank < report.action.rank


def _is_under_test(slurm: CommandSlurm, name: str) -> bool:
    return any(r.is_fence and r.active and name in expand(r.nodes) for r in slurm.reservations())
