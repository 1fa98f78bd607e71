"""What happens to an incident after a test or a look. Pure."""

from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.incident import Fault, Incident, Stage, Watch
from slurm_gpucheck.model.reason import BURN_IN, HELD, BurnIn, Reason
from slurm_gpucheck.model.results import Action, Report, Status
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.node import boot_proof
from slurm_gpucheck.sweeper import debt, events, remedies
from slurm_gpucheck.sweeper.offences import card_behind
from slurm_gpucheck.sweeper.remedies import Remedy
from slurm_gpucheck.sweeper.situation import Situation, Step

_FIRST_WAIT_AFTER_A_FAILED_START = 3.0


def next_remedy(incident: Incident, at: Situation) -> Remedy | None:
    """Only for a fault that our own test has shown. One that did not help gives way to a costlier one."""
    if incident.awaits_planned_reboot:  # a person has ordered it, whatever the mode and the settings
        return remedies.all_remedies()["reboot"]
    if at.storms or not at.may_intervene(incident.node, incident.reason.check):
        return None
    if not incident.fault_confirmed or incident.in_storm:
        return None
    if incident.remedies_tried >= at.remedy_limit(incident):
        return None
    choices = remedies.allowed_for(incident.reason.action, at.settings)
    return choices[min(incident.remedies_tried, len(choices) - 1)] if choices else None


def with_failures(incident: Incident, report: Report, now: float) -> Incident:
    """From now on the incident owes each check that failed."""
    incident = incident.with_faults(*(Fault(now, f.check, f.action, f.message) for f in report.failures))
    return incident._replace(owed=incident.owed | report.owed)


def conclude(incident: Incident, report: Report, fast_passed: bool, offences: int, at: Situation) -> Step:
    """After a test. `offences` counts the recent returns of this node, or of one of its cards."""
    tests_run = incident.tests_run + 1
    can_be_watched = not fast_passed and incident.watch is not Watch.CLEARED
    incident = incident._replace(
        tests_run=tests_run,
        boot_id=report.boot_id or incident.boot_id,
        due=at.now + back_off(tests_run, at.settings.retry_seconds, at),
        watch=Watch.ON if can_be_watched else Watch.OFF,
        problem="",
        needs_own_job=False,
    )
    if report.status is Status.UNKNOWN:
        problem = report.lead.message if report.lead else "no check ran"
        return _waiting(incident._replace(fault_confirmed=False, problem=problem, needs_own_job=True))
    if report.failures:
        return _after_a_failure(incident, report, at)
    return _after_a_pass(incident, offences, at)


def _after_a_failure(incident: Incident, report: Report, at: Situation) -> Step:
    assert report.lead
    was_a_burn_in, found = incident.reason.burn_in is not None, Reason.of(report)
    incident = with_failures(incident, report, at.now)._replace(
        reason=found,
        fault_confirmed=True,
        in_storm=incident.in_storm and all(failure.check in at.storms for failure in report.failures),
    )
    incident = incident.blaming(card_behind(report.lead, report.gpus))
    if found.needs_a_person and not at.is_shared(incident):
        event = events.about_reason(Kind.HELD, at.now, incident.node, found)
        return Step(incident.moved_to(Stage.HELD), (event,), must_write=True)
    if was_a_burn_in:
        return held(incident, at, "failed its burn-in")
    has_had_all = incident.remedies_tried >= at.settings.max_remedies and not at.rack_incident_of(incident)
    if has_had_all and found.action in (Action.RESET, Action.REBOOT):
        return held(incident, at, f"{incident.remedies_tried} remedies did not help")
    return _waiting(incident._replace(due=0) if next_remedy(incident, at) else incident)


def _after_a_pass(incident: Incident, offences: int, at: Situation) -> Step:
    reason, settings = incident.reason, at.settings
    if reason.burn_in:
        return _after_a_burn_in_pass(incident, reason.burn_in._replace(passed=reason.burn_in.passed + 1), at)
    if incident.awaits_planned_reboot:  # it was DOWN, and only a test brings a node up
        return _waiting(incident._replace(due=0))
    is_an_offence = (
        reason.action is not None and not at.is_shared(incident) and reason.check != boot_proof.CHECK
    )
    if is_an_offence and 0 < settings.repeat_limit <= offences + 1:
        why = f"passes, but was drained {offences + 1} times in {settings.repeat_days:g} days"
        return held(incident, at, why)
    text = f"passed after {counted(incident.tests_run, 'test')}"
    resumed = events.closing(Kind.RESUMED, at.now, incident, text)
    return Step(None, (resumed._replace(action=reason.word if is_an_offence else None),), must_write=True)


def _after_a_burn_in_pass(incident: Incident, progress: BurnIn, at: Situation) -> Step:
    if not progress.is_done:
        return _waiting(incident._replace(reason=progress.reason, due=0, tests_run=0))
    text = f"completed {counted(progress.wanted, 'pass')} of {progress.seconds} s"
    if progress.needs_sign_off:
        text += ", and stays out until you sign it off with `gpucheck release`"
        ended = Event(at.now, incident.node, Kind.BURNT_IN, text, BURN_IN)
        return Step(incident.moved_to(Stage.HELD)._replace(reason=progress.reason), (ended,), must_write=True)
    ended = Event(at.now, incident.node, Kind.BURNT_IN, f"{text}, and is back in service", BURN_IN)
    resumed = events.closing(Kind.RESUMED, at.now, incident, "passed its burn-in")
    return Step(None, (ended, resumed), must_write=True)


def interrupted(incident: Incident, at: Situation, problem: str = "") -> Step:
    """After a test that gave no report. With no problem to name, as after a restart, it is due at once."""
    if incident.reason.needs_a_person and not at.is_shared(incident):
        return Step(incident.moved_to(Stage.HELD), must_write=True)
    if problem:
        failed_starts = incident.failed_starts + 1
        first_wait = min(_FIRST_WAIT_AFTER_A_FAILED_START, at.settings.retry_seconds)
        due = at.now + back_off(failed_starts, first_wait, at)
        incident = incident._replace(
            problem=problem, due=due, failed_starts=failed_starts, needs_own_job=True
        )
    return _waiting(incident)


def after_look(incident: Incident, report: Report, at: Situation) -> Incident:
    """What the fast checks, run outside any test, say of a waiting or rebooting node."""
    if incident.stage is Stage.REBOOTING and report.boot_id not in (None, incident.boot_id):
        return incident.moved_to(Stage.WAITING)._replace(due=0, fault_confirmed=False, tests_run=0)
    if incident.stage is not Stage.WAITING or incident.watch is not Watch.ON:
        return incident
    if incident.upgrade:  # it answers in our protocol now
        return incident._replace(due=0, watch=Watch.OFF, upgrade="")
    if _fault_seems_gone(incident, report, at):
        return incident._replace(due=0, watch=Watch.CLEARED, fault_confirmed=False)
    return incident


def _fault_seems_gone(incident: Incident, report: Report, at: Situation) -> bool:
    """Outside a job a device cgroup hides the GPUs, which matters only if the fault is theirs."""
    if report.status is not Status.UNKNOWN:
        return report.status in debt.PASSES
    unknown = {finding.check for finding in report.findings if finding.status is Status.UNKNOWN}
    only_about_gpus = unknown <= at.checks.about_gpus | {debt.FAST}
    return only_about_gpus and not debt.is_a_gpu_fault(incident, at)


def held(incident: Incident, at: Situation, why: str) -> Step:
    reason = Reason(HELD, f"{why}: {incident.reason.text}", incident.reason.check)
    event = events.about_reason(Kind.HELD, at.now, incident.node, reason)
    return Step(incident.moved_to(Stage.HELD)._replace(reason=reason), (event,), must_write=True)


def _waiting(incident: Incident) -> Step:
    return Step(incident.moved_to(Stage.WAITING), must_write=True)


def back_off(tries: int, first_wait: float, at: Situation) -> float:
    doublings = min(40, tries - 1)
    return min(at.settings.max_retry_seconds, first_wait * 2.0**doublings)
