"""One node that is out of service: whose it is, why, and what happens next."""

from typing import Any, NamedTuple

from slurm_gpucheck.drain import ownership
from slurm_gpucheck.model.incident import Incident, Stage
from slurm_gpucheck.model.reason import HELD, PLANNED, RELEASED, TESTING, Reason
from slurm_gpucheck.model.results import Action, Finding, Report, Status
from slurm_gpucheck.model.text import span
from slurm_gpucheck.review.sweeper_state import SweeperState
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper import planning

_AFTER_SLURM = "see slurmd's log, mend the cause, then resume it with scontrol"
_AFTER_A_HOLD = "it stays out until `gpucheck release`"


class Outage(NamedTuple):
    node: Node
    reason: Reason | None  # None if the drain is someone else's
    since: float | None
    next_step: str
    tests_run: int | None = None  # None if the history does not say
    next_test: float | None = None  # the time, if the node is waiting for one
    problem: str = ""  # why the last test gave no verdict
    owed: tuple[str, ...] = ()  # the checks that must pass before it returns
    stage: Stage | None = None  # None if the history has no open incident
    upgrade: str = ""  # `node` or `sweeper`: the older side, if their task protocols differ
    lacks_a_sweeper: bool = False  # it waits for one, and none is running

    @property
    def slurms_reason(self) -> str:
        """What Slurm itself has written over our reason, if anything."""
        overwritten = self.ours and self.node.out_of_service and Reason.parse(self.node.reason) is None
        return self.node.reason if overwritten else ""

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

    @property
    def phrase(self) -> str:
        """The text, with the reason's first word where it would be a fragment alone, as `by root` is."""
        if self.reason and self.reason.word in (HELD, RELEASED, *PLANNED):
            return f"{self.reason.word} {self.text}".strip()
        return self.text

    @property
    def by_slurm(self) -> bool:
        return not self.ours and ownership.is_taken_out_by_slurm(self.node)

    def outlook(self, now: float) -> str:
        """The next step, with its time and what stands in its way."""
        text = self.next_step
        if self.lacks_a_sweeper:
            text += "; no sweeper is running, so start one"
        elif self.next_test and self.next_test > now:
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
            "owed": list(self.owed),
            "stage": self.stage.value if self.stage else None,
            "problem": self.problem or None,
            "upgrade": self.upgrade or None,
            "overwritten_by_slurm": bool(self.slurms_reason),
        }


def is_out(node: Node, incident: Incident | None, fenced: bool) -> bool:
    """A test undrains its node for a moment, behind a fence."""
    return node.out_of_service or (fenced and incident is not None and incident.stage is Stage.TESTING)


def outage_of(node: Node, incident: Incident | None, sweeper: SweeperState) -> Outage:
    """`incident` is what the history has on the node."""
    if incident and not incident.is_open:
        reason, incident = node.our_reason, None
    elif incident and not node.out_of_service:
        reason = Reason(TESTING)
    else:
        reason = ownership.our_claim(node, incident.reason if incident else None)
    if reason is None:
        step = _AFTER_SLURM if ownership.is_taken_out_by_slurm(node) else "whoever drained it resumes it"
        return Outage(node, None, node.reason_time, step)

    outage = Outage(
        node, reason, node.reason_time, _usual_step(node, reason), owed=tuple(sorted(reason.owed))
    )
    if incident:
        outage = _with_incident(outage, reason, incident)
    if reason.word == HELD and not outage.owed:
        outage = outage._replace(next_step=_AFTER_A_HOLD)
    waits_for_a_person = reason.needs_a_person or outage.stage is Stage.HELD
    return outage._replace(lacks_a_sweeper=sweeper.acting is False and not waits_for_a_person)


def _with_incident(outage: Outage, shown: Reason, incident: Incident) -> Outage:
    # A release waives the debt at once, and the sweeper learns of it at its next pass.
    owed = shown.owed if shown.word == RELEASED else shown.owed | incident.owed
    outage = outage._replace(since=incident.since, tests_run=incident.tests_run, owed=tuple(sorted(owed)))
    if shown.word == TESTING:
        return outage._replace(reason=incident.reason, stage=Stage.TESTING)
    if not shown.says_the_same_as(incident.reason):  # rewritten since the sweeper's last pass
        return outage
    return outage._replace(
        stage=incident.stage,
        next_step=incident.next_step or outage.next_step,
        next_test=incident.due if incident.stage is Stage.WAITING else None,
        problem=incident.problem,
        upgrade=incident.upgrade,
    )


def _usual_step(node: Node, reason: Reason) -> str:
    """For a drain that the sweeper has not recorded."""
    if reason.word == TESTING:
        return "under test now"
    if reason.awaits_sign_off:
        return planning.FOR_SIGN_OFF
    if reason.needs_a_person:
        return planning.FOR_A_PERSON
    return planning.obstacle(node, {}) or "wait for a test"
