"""What happens next to one node. Pure: a record and what was seen go in, and the next record comes out."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import NamedTuple

from slurm_gpucheck.config.general import DEEP_CHECKS
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.drain.overrides import Overrides
from slurm_gpucheck.history.model import Event, Kind, Record
from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.model.results import Action, Finding, Report, Status
from slurm_gpucheck.node import boot_proof
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper import reasons
from slurm_gpucheck.sweeper.reasons import BurnIn

WAITING, TESTING, REBOOTING, HELD = "waiting", "testing", "rebooting", "held"
_FOR_A_PERSON = ("inspect", "rma", reasons.HELD)
_MISHAP_SECONDS = 3.0


class Situation(NamedTuple):
    now: float
    settings: SweeperSettings
    enforce: bool = True
    overrides: Overrides = Overrides()
    storms: Collection[str] = ()
    window: float = 900.0  # the breaker's

    @property
    def may_intervene(self) -> bool:
        return self.enforce and not self.overrides.paused

    def written(self, reason: Reason, record: Record) -> str:
        return reasons.dated(reason, record.since, not record.storm and self.now - record.since > self.window)


class Step(NamedTuple):
    record: Record | None  # none once the node is no longer out on our account
    events: tuple[Event, ...] = ()
    write: bool = False  # Slurm must be given the record's reason, or with no record an undrain


def track(record: Record | None, node: Node, at: Situation) -> Step:
    """Follows what hooks, people and time have done to a node that is not under test."""
    reason = node.our_reason
    if reason is None and record:
        if node.out_of_service:
            return _closed(record, at, Kind.TAKEN, node.reason, node.reason_user or "a person")
        return _closed(record, at, Kind.RETURNED, "resumed by hand, with no test", "a person")
    if reason is None:
        adopt = at.may_intervene and "drain" in node.states and "down" not in node.states
        if not (adopt and any(fnmatchcase(node.reason, pattern) for pattern in at.settings.adopt)):
            return Step(None)
        text = str(Reason(Action.RECHECK.value, node.reason, reasons.ADOPTED))
        return track(None, node._replace(reason=text), at)._replace(write=True)

    events: tuple[Event, ...] = ()
    if record is None or not reasons.still_has(node, record.reason):
        since = min(at.now, node.reason_time or at.now)
        if record is None:
            actor = (
                "hook" if reason.action and reason.check != reasons.ADOPTED else node.reason_user or "sweeper"
            )
            events = (_event(since, node.name, Kind.DRAINED, reason)._replace(actor=actor),)
        record = _begun(record or Record(node.name, "", since), node.reason, reason)
    if (
        not record.storm
        and reason.check in at.storms
        and reason.action
        and at.now - record.since <= at.window
    ):
        record = record._replace(storm=True, stage=WAITING if record.stage == HELD else record.stage)
    if record.stage == REBOOTING and at.now > record.due and not at.overrides.paused:
        return _held(record, at, f"not back {at.settings.reboot_seconds:g} s after a reboot", events)
    return Step(record, events)


def _begun(record: Record, text: str, reason: Reason) -> Record:
    if reason.word in (reasons.RELEASED, reasons.BURN_IN):
        forgive = reasons.NOT_CLEARED in reason.text
        return Record(record.node, text, record.since, forgive=forgive, evidence_saved=record.evidence_saved)
    held = reason.word in _FOR_A_PERSON
    return record._replace(
        reason=text, stage=HELD if held else WAITING, due=0, confirmed=False, storm=False, forgive=False
    )


def remedy(record: Record, at: Situation) -> Action | None:
    """Only for a fault that our own test has shown. A reset that did not help gives way to a reboot."""
    reason, settings = reasons.parsed(record.reason), at.settings
    allowed = at.may_intervene and not at.storms and reason.check not in at.overrides.silenced
    if not (allowed and record.confirmed and not record.storm and record.remedies < settings.max_remedies):
        return None
    if reason.action is Action.RESET and settings.reset and not (record.remedies and settings.reboot):
        return Action.RESET
    return Action.REBOOT if reason.action in (Action.RESET, Action.REBOOT) and settings.reboot else None


def checks_for(record: Record, settings: SweeperSettings) -> tuple[str, ...]:
    """The suite, and the deep check that drained the node if the suite lacks it."""
    if record.storm and not record.remedies:
        return ("fast",)
    return tuple(c for c in DEEP_CHECKS if c in settings.checks or c == reasons.parsed(record.reason).check)


def as_judged(record: Record, report: Report, at: Situation, excused: Collection[str] = ()) -> Report:
    """`excused` checks do not count. Nor does a silenced one, once a person has released the node."""
    reason = reasons.parsed(record.reason)
    released = reason.word == reasons.RELEASED
    waived = {*excused, *(at.overrides.silenced if released else ())}
    findings = [
        f._replace(status=Status.WARN) if f.check in waived and f.status is Status.FAIL else f
        for f in report.findings
    ]
    own = {finding.status for finding in findings if finding.check == reason.check}
    if reason.check in DEEP_CHECKS and own == {Status.SKIP} and not released:
        findings.append(
            Finding(str(reason.check), Status.UNKNOWN, "the check that drained the node did not run")
        )
    return report._replace(findings=tuple(findings))


def conclude(record: Record, report: Report, fast_passed: bool, offences: int, at: Situation) -> Step:
    """After a test. `offences` counts the recent returns of this node, or of one of its cards."""
    reason, settings = reasons.parsed(record.reason), at.settings
    watched = not fast_passed and not record.hastened
    record = record._replace(
        stage=WAITING, attempts=record.attempts + 1, boot_id=report.boot_id or record.boot_id
    )
    record = record._replace(
        due=at.now + _wait(record.attempts, settings.retry_seconds, settings), watched=watched, hastened=False
    )
    burn_in = BurnIn.of(reason)
    if report.status is Status.UNKNOWN:
        problem = report.lead.message if report.lead else "no check ran"
        return Step(record._replace(confirmed=False, problem=problem, alone=True), write=True)
    record = record._replace(problem="", alone=False)
    if lead := report.lead if report.failures else None:
        found = reasons.parsed(report.reason)
        storm = record.storm and all(failure.check in at.storms for failure in report.failures)
        record = record._replace(
            confirmed=True, forgive=False, storm=storm, serial=lead.serial or record.serial
        )
        record = record._replace(reason=at.written(found, record))
        if found.word in _FOR_A_PERSON and not storm:
            return Step(record._replace(stage=HELD), (_event(at.now, record.node, Kind.HELD, found),), True)
        if burn_in:
            return _held(record, at, "failed its burn-in")
        if record.remedies >= settings.max_remedies and lead.action in (Action.RESET, Action.REBOOT):
            return _held(record, at, f"{record.remedies} remedies did not help")
        return Step(record._replace(due=0) if remedy(record, at) else record, write=True)
    if burn_in and burn_in.passed + 1 < burn_in.wanted:
        return Step(
            record._replace(reason=str(burn_in._replace(passed=burn_in.passed + 1)), due=0, attempts=0),
            write=True,
        )
    offence = reason.action is not None and not record.storm and reason.check != boot_proof.CHECK
    if offence and 0 < settings.repeat_limit <= offences + 1:
        return _held(
            record, at, f"passes, but was drained {offences + 1} times in {settings.repeat_days:g} days"
        )
    step = _closed(record, at, Kind.RESUMED, f"passed after {record.attempts} test(s)", "sweeper")
    return Step(None, (step.events[0]._replace(action=reason.word if offence else None),), write=True)


def interrupted(record: Record, at: Situation, problem: str = "") -> Step:
    """A test that gave no report. With no problem to name, as after a restart, it is due again at once."""
    record = record._replace(stage=WAITING, problem=problem or record.problem)
    if problem:
        wait = _wait(record.mishaps + 1, min(_MISHAP_SECONDS, at.settings.retry_seconds), at.settings)
        record = record._replace(due=at.now + wait, mishaps=record.mishaps + 1, alone=True)
    return Step(record, write=True)


def after_look(record: Record, report: Report) -> Record:
    """What the fast checks, run outside any test, say of a waiting or rebooting node."""
    if record.stage == REBOOTING and report.boot_id not in (None, record.boot_id):
        return record._replace(stage=WAITING, due=0, confirmed=False, attempts=0)
    if record.stage == WAITING and record.watched and report.status in (Status.PASS, Status.WARN):
        return record._replace(due=0, watched=False, hastened=True, confirmed=False)
    return record


def _wait(attempts: int, first: float, settings: SweeperSettings) -> float:
    return min(settings.max_retry_seconds, first * 2.0 ** min(40, attempts - 1))


def _event(time: float, node: str, kind: Kind, reason: Reason) -> Event:
    return Event(time, node, kind, reason.text, reason.check, reason.action and reason.word)


def _closed(record: Record, at: Situation, kind: Kind, message: str, actor: str) -> Step:
    check, seconds = reasons.parsed(record.reason).check, at.now - record.since
    return Step(
        None,
        (
            Event(
                at.now, record.node, kind, message, check, serial=record.serial, actor=actor, seconds=seconds
            ),
        ),
    )


def _held(record: Record, at: Situation, why: str, events: tuple[Event, ...] = ()) -> Step:
    fault = reasons.parsed(record.reason)
    reason = Reason(reasons.HELD, f"{why}: {fault.text}", fault.check)
    held = record._replace(stage=HELD, reason=at.written(reason, record))
    return Step(held, (*events, _event(at.now, record.node, Kind.HELD, reason)), write=True)
