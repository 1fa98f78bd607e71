"""What a node's test must include, and whether its report pays what the node owes. Pure."""

from collections.abc import Iterator

from slurm_gpucheck.drain.breaker import ADOPTED
from slurm_gpucheck.model.incident import Incident
from slurm_gpucheck.model.reason import PLANNED, RELEASED
from slurm_gpucheck.model.results import WRONG_RESULT, Action, Finding, Report, Status
from slurm_gpucheck.node import boot_proof
from slurm_gpucheck.sweeper.situation import Situation

FAST = "fast"
PASSES = (Status.PASS, Status.WARN)
_PAID_BY_THE_SUITE = frozenset({ADOPTED, *PLANNED, boot_proof.CHECK})  # these name no check of their own
_BURN_IN_LOAD = frozenset({"memory", "compute", "bandwidth"})


def checks_to_run(incident: Incident, at: Situation) -> tuple[str, ...]:
    """The suite, and each deep check that the node owes. A storm's fault alone needs only the fast checks."""
    if incident.in_storm and not incident.remedies_tried and incident.owed <= at.checks.can_storm:
        return (FAST,)
    wanted = at.checks.suite | incident.owed | {incident.reason.check}
    if incident.reason.burn_in:
        wanted |= _BURN_IN_LOAD
    return tuple(check for check in at.checks.deep if check in wanted)


def required(incident: Incident, at: Situation) -> frozenset[str]:
    """The checks that keep the node out if their tool is not installed. The others are then skipped."""
    needed = at.checks.named_by_site | incident.owed
    if incident.reason.burn_in:
        needed |= _BURN_IN_LOAD
    if is_a_gpu_fault(incident, at):
        needed |= at.checks.gpu_tests
    return needed.intersection(checks_to_run(incident, at))


def is_a_gpu_fault(incident: Incident, at: Situation) -> bool:
    return not incident.owed.isdisjoint(at.checks.about_gpus)


def with_waivers(incident: Incident, report: Report, at: Situation, excused: str = "") -> Report:
    """The report without what does not count against this node.

    That is the `excused` check, and after a release a silenced one. The check that a release has paid is
    run once more, but counts only if it fails.
    """
    waived, optional = {excused}, None
    if incident.reason.word == RELEASED:
        waived |= at.overrides.silenced_on(incident.node)
        if incident.reason.check in at.checks.deep and incident.reason.check not in at.checks.suite:
            optional = incident.reason.check
    findings = []
    for finding in report.findings:
        if finding.status is Status.FAIL and finding.check in waived:
            finding = finding._replace(status=Status.WARN)
        elif finding.status is Status.UNKNOWN and finding.check == optional:
            finding = finding._replace(status=Status.SKIP)
        findings.append(finding)
    return report._replace(findings=tuple(findings))


def with_unpaid(incident: Incident, report: Report, at: Situation) -> Report:
    """A report that would pass is `unknown` as long as an owed check has not really run.

    After a wrong result it fails, since a faulty GPU can pass every test for weeks.
    """
    if report.status not in PASSES:
        return report
    if WRONG_RESULT in incident.owed and not _is_its_card_held(report):
        text = "it gave a wrong result in this incident, which no later pass clears"
        unpaid = Finding(WRONG_RESULT, Status.FAIL, text, Action.INSPECT, wrong_result=True)
        return report._replace(findings=(*report.findings, unpaid))
    return report._replace(findings=(*report.findings, *_unpaid(incident, report, at)))


def _is_its_card_held(report: Report) -> bool:
    """A person's `hold --gpu` has turned the node's record of the wrong result into a warning."""
    return any(
        f.check == WRONG_RESULT and f.status is Status.WARN and not f.observed for f in report.findings
    )


def _unpaid(incident: Incident, report: Report, at: Situation) -> Iterator[Finding]:
    for check in sorted(incident.owed - _PAID_BY_THE_SUITE):
        own = [finding for finding in report.findings if finding.check == check]
        has_passed = any(finding.status in PASSES for finding in own)
        is_silent_and_fast = not own and check in report.judged  # a fast check says nothing when it passes
        if has_passed or is_silent_and_fast:
            continue
        if own:
            why = f"which was skipped: {own[0].message}"
        elif check in at.checks.deep:
            why = "which did not run"
        else:
            why = "which nothing implements"
        yield Finding(check, Status.UNKNOWN, f"it owes {check}, {why}; `gpucheck release` waives that")
