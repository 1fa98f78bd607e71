"""One node that is out of service: whose it is, why, and what happens next."""

from typing import Any, NamedTuple

from slurm_gpucheck.drain import ownership
from slurm_gpucheck.model.incident import Incident, Stage
from slurm_gpucheck.model.reason import TESTING, Reason
from slurm_gpucheck.model.results import Action, Finding, Report, Status
from slurm_gpucheck.model.text import span
from slurm_gpucheck.slurm.model import Node


class Outage(NamedTuple):
    node: Node
    reason: Reason | None  # None if the drain is someone else's
    since: float | None
    next_step: str
    tests_run: int | None = None  # None if the history does not say
    next_test: float | None = None  # the time, if the node is waiting for one
    problem: str = ""  # why the last test gave no verdict

    @property
    def ours(self) -> bool:
        return self.reason is not None

    @property
    def owner(self) -> str:
        if self.ours:
            return "gpucheck"
        return self.node.reason_user.partition("(")[0] or "unknown"

    @property
    def cause(self) -> str:
        """The check that failed, or else the reason's first word, such as `held`."""
        if self.reason is None:
            return ""
        return self.reason.check or self.reason.word

    @property
    def action(self) -> Action:
        if self.reason and self.reason.action:
            return self.reason.action
        return Action.NONE

    @property
    def text(self) -> str:
        """The reason without our prefix, its action and its check."""
        return self.reason.text if self.reason else self.node.reason

    def outlook(self, now: float) -> str:
        """The next step, with its time and what stands in its way."""
        text = self.next_step
        if self.next_test and self.next_test > now:
            text += f"; retest in {span(self.next_test - now)}"
        if self.problem:
            text += f" ({self.problem})"
        return text

    def to_json(self, now: float) -> dict[str, Any]:
        status = Status.FAIL if self.ours else Status.WARN
        finding = Finding(self.cause or "slurm", status, self.text, self.action)
        return Report(self.node.name, (finding,)).to_json() | {
            "reason": self.node.reason,
            "owner": self.owner,
            "ours": self.ours,
            "state": sorted(self.node.states),
            "since": self.since,
            "attempts": self.tests_run,
            "next_step": self.outlook(now),
        }


def outage_of(node: Node, incident: Incident | None) -> Outage:
    """`incident` is what the history has on the node."""
    if incident and not incident.is_open:
        reason, incident = node.our_reason, None
    else:
        reason = ownership.our_claim(node, incident.reason if incident else None)
    if reason is None:
        return Outage(node, None, node.reason_time, "whoever drained it resumes it")
    if incident is None:
        return Outage(node, reason, node.reason_time, _usual_step(reason))
    if reason.word == TESTING:
        return Outage(node, incident.reason, incident.since, "under test now", incident.tests_run)
    if not reason.says_the_same_as(incident.reason):  # rewritten since the sweeper's last pass
        return Outage(node, reason, incident.since, _usual_step(reason), incident.tests_run)
    next_test = incident.due if incident.stage is Stage.WAITING else None
    return Outage(
        node, reason, incident.since, incident.next_step, incident.tests_run, next_test, incident.problem
    )


def _usual_step(reason: Reason) -> str:
    """For a drain that the sweeper has not recorded."""
    if reason.word == TESTING:
        return "under test now"
    if reason.needs_a_person:
        return "repair it, then run `gpucheck release`"
    return "wait for the sweeper's test"
