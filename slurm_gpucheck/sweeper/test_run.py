"""One batch's test, from the fence's going up to its coming down."""

import math
import threading
from collections.abc import Mapping, Sequence
from functools import partial

from slurm_gpucheck.config.general import GateSettings
from slurm_gpucheck.drain import breaker
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.model.incident import Stage
from slurm_gpucheck.model.reason import Withheld
from slurm_gpucheck.model.results import Action, Finding, Report, Status
from slurm_gpucheck.node import boot_proof
from slurm_gpucheck.remote.fast_checks import FastChecks
from slurm_gpucheck.remote.steps import Cancelled, Steps
from slurm_gpucheck.remote.task import Upgrade
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper import debt, deep_checks, evidence, fence, node_tasks, offences, policy, treatment
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.sweeper.planning import Batch
from slurm_gpucheck.sweeper.settlement import is_still_ours, settle
from slurm_gpucheck.sweeper.situation import Situation, Step
from slurm_gpucheck.system.hostlist import fold

TESTED = "tested"  # the history's note, by node, of its last test with the whole suite
_FAST_SECONDS = 150.0
_OLDER_SIDE = {Upgrade.NODE: "node", Upgrade.CONTROLLER: "sweeper"}


class TestRun:
    """If `run` raises, the fence stays up, and the next pass recovers as it does after a crash."""

    def __init__(
        self, context: Context, batch: Batch, switches: Mapping[str, str], stop: threading.Event
    ) -> None:
        self.context, self.batch, self.switches, self.stop = context, batch, switches, stop
        self.fence = fence.Fence(context, fence.name_for(batch, context.situation()))
        self.incidents = {name: each.moved_to(Stage.TESTING) for name, each in batch.incidents.items()}
        self.names = [node.name for node in batch.nodes]
        self.fast_passed: set[str] = set()
        self.has_started = False
        self.is_whole_suite = context.checks.suite <= set(batch.checks)

    def run(self) -> None:
        context, began = self.context, self.context.now()
        self._announce(began)
        reports: dict[str, Report] = {}
        problem = ""
        try:
            minutes = max(
                context.settings.test_minutes, math.ceil(deep_checks.seconds(context, self.batch) / 60)
            )
            job_id, self.batch = self.fence.open(self.batch, minutes, self.stop)
            self.has_started = True
            reports = self._test(context.steps(context.config, job_id, self.stop))
        except Cancelled as error:
            log.info("%s: %s", fold(self.names), error)
        except GpucheckError as error:
            problem = str(error)
            self._note_problem(problem, began)
            if isinstance(error, SlurmError):
                return  # a write that timed out may yet be applied, so a recovery takes the fence down
        self.fence.end_job()
        self._conclude(reports, problem, context.now() - began)
        self.fence.close()

    def _announce(self, now: float) -> None:
        what = ", ".join(self.batch.checks)
        if self.batch.partners:
            what += f", with {fold(node.name for node in self.batch.partners)}"
        self.context.archive.keep(self.incidents, *(Event(now, n, Kind.TESTING, what) for n in self.names))
        log.info("testing %s: %s", fold(self.names), what)

    def _note_problem(self, problem: str, began: float) -> None:
        """The wait is stored at once, so that it holds even if the fence is left to a recovery."""
        context, at = self.context, self.context.situation()
        log.error("%s: %s", fold(self.names), problem)
        context.monitor.notify("error", self.names, None, problem)
        waiting = {}
        for name, incident in self.incidents.items():
            later = policy.interrupted(incident, at, problem).incident
            waiting[name] = later and later._replace(stage=Stage.TESTING)
        context.archive.keep(waiting, *(Event(at.now, n, Kind.INCONCLUSIVE, problem) for n in self.names))
        in_service = dict.fromkeys(set(self.names) - set(self.incidents), began)
        context.archive.write(lambda history: history.note(TESTED, in_service))

    def _test(self, steps: Steps) -> dict[str, Report]:
        self._save_evidence(steps)
        self._clear_released_latches(steps)
        at = self.context.fresh_situation()
        self._give_remedies(steps, at)
        # The fast checks first, whatever the suite: a node that the next prolog would drain must not return.
        reports = self._fast_checks(steps, self.names, at)
        sound = [name for name in self.names if reports[name].status in debt.PASSES]
        self.fast_passed = set(sound)
        if sound and set(self.batch.checks) - {debt.FAST}:
            deep = deep_checks.run(self.context, self.batch, self.incidents, sound, steps, self.switches, at)
            deep = {name: self._with_no_partner_cause(report, at) for name, report in deep.items()}
            deep = {name: self._judged(report, at) for name, report in deep.items()}
            # And last, since the load itself can bring a fault out.
            last = self._fast_checks(steps, sound, at)
            for name in sound:
                findings = dict.fromkeys(reports[name].findings + deep[name].findings + last[name].findings)
                measurements = deep[name].measurements
                reports[name] = reports[name]._replace(findings=tuple(findings), measurements=measurements)
        return self._with_proof_recorded(steps, reports, at)

    def _with_no_partner_cause(self, report: Report, at: Situation) -> Report:
        """A check across nodes knows only that it was left alone."""
        cause = self.batch.no_partner_cause

        def explained(finding: Finding) -> Finding:
            if cause and finding.status is Status.UNKNOWN and finding.check in at.checks.need_partners:
                return finding._replace(message=f"{finding.message}; {cause}")
            return finding

        return report._replace(findings=tuple(map(explained, report.findings)))

    def _save_evidence(self, steps: Steps) -> None:
        unsaved = [name for name, incident in self.incidents.items() if not incident.evidence_saved]
        for name, card in evidence.collect(self.context, steps, unsaved, "drained").items():
            incident = self.incidents[name]
            self.incidents[name] = incident.blaming(card)._replace(evidence_saved=True)

    def _clear_released_latches(self, steps: Steps) -> None:
        latched = [
            n for n, i in self.incidents.items() if i.reason.is_still_latched and not i.latches_cleared
        ]
        for name, answer in steps.each(latched, node_tasks.ClearLatches(), node_tasks.SECONDS).items():
            self.incidents[name] = self.incidents[name]._replace(latches_cleared=not answer.problem)
        self.context.archive.keep({name: self.incidents[name] for name in latched})

    def _give_remedies(self, steps: Steps, at: Situation) -> None:
        def is_ours(node: Node) -> bool:
            return is_still_ours(node, self.incidents[node.name], slurm_had_cause=False)

        due = {name: policy.next_remedy(incident, at) for name, incident in self.incidents.items()}
        for remedy in dict.fromkeys(due.values()):
            if remedy and not remedy.reboots:
                patients = {name: self.incidents[name] for name in due if due[name] is remedy}
                self.incidents |= treatment.treat(self.context, remedy, patients, steps, is_ours)

    def _fast_checks(self, steps: Steps, names: Sequence[str], at: Situation) -> dict[str, Report]:
        reports = {}
        for name, answer in steps.each(names, FastChecks(), _FAST_SECONDS).items():
            report = answer.value or Report(name, (Finding(debt.FAST, Status.UNKNOWN, answer.problem),))
            reports[name] = self._judged(report._replace(node=name, deep=True), at)
            if name in self.incidents:
                older_side = _OLDER_SIDE[answer.upgrade] if answer.upgrade else ""
                self.incidents[name] = self.incidents[name]._replace(upgrade=older_side)
        return reports

    def _judged(self, report: Report, at: Situation) -> Report:
        """What fails is owed from this moment, even if the test is cut short."""
        incident = self.incidents.get(report.node)
        if incident is None:
            return report
        report = self.context.racks.judged(report, incident)
        report = debt.with_waivers(incident, report, at, self.batch.excused.get(report.node, ""))
        if report.failures:
            self.incidents[report.node] = policy.with_failures(incident, report, at.now)
            self.context.archive.keep({report.node: self.incidents[report.node]})
        return report

    def _with_proof_recorded(
        self, steps: Steps, reports: dict[str, Report], at: Situation
    ) -> dict[str, Report]:
        """Tells the nodes that passed, or an unproven boot would drain them again."""
        for name, incident in self.incidents.items():
            reports[name] = debt.with_unpaid(incident, reports[name], at)
        is_gated = self.context.config.section(GateSettings).prove_boots
        proven = [
            name
            for name, incident in self.incidents.items()
            if reports[name].status in debt.PASSES and (is_gated or boot_proof.CHECK in incident.owed)
        ]
        if not self.is_whole_suite:
            return reports
        for name, answer in steps.each(proven, node_tasks.RecordProof(), node_tasks.SECONDS).items():
            if answer.problem:
                gap = Finding("node-state", Status.UNKNOWN, f"the pass was not recorded: {answer.problem}")
                reports[name] = reports[name]._replace(findings=(*reports[name].findings, gap))
        return reports

    def _conclude(self, reports: Mapping[str, Report], problem: str, seconds: float) -> None:
        context, at = self.context, self.context.fresh_situation()
        context.archive.write(partial(self._record, reports, at.now, seconds))
        for report in reports.values():
            context.monitor.swept(report.status, seconds)
            log.info("%s tested: %s", report.node, _verdict(report))
        steps: dict[str, Step] = {}
        for name, incident in self.incidents.items():
            if name in reports and not at.overrides.paused:
                count = context.archive.read(partial(offences.count, reports[name], at), 0)
                steps[name] = policy.conclude(incident, reports[name], name in self.fast_passed, count, at)
            else:
                steps[name] = policy.interrupted(incident, at, problem)
        troubled = [name for name in self.incidents if self._may_have_troubled_slurm(reports.get(name))]
        settle(context, self.incidents, steps, troubled)
        for report in reports.values():
            enforced = tuple(f for f in report.failures if at.enforces(report.node, f.check))
            if report.node not in self.incidents and enforced:
                context.door.drain(report._replace(findings=enforced), own_fence=self.fence.name)
        self._show_excused(reports, steps)

    def _record(self, reports: Mapping[str, Report], now: float, seconds: float, history: History) -> None:
        for report in reports.values():
            history.add_report(report, now, "sweeper", seconds=seconds)
        if self.is_whole_suite:
            history.note(TESTED, dict.fromkeys(reports, now))

    def _may_have_troubled_slurm(self, report: Report | None) -> bool:
        """A job that did not start, a node that fell silent, or a GPU that hung and left a process stuck."""
        if report is None:
            return not (self.has_started and self.stop.is_set())
        return report.status is Status.UNKNOWN or report.action in (Action.RESET, Action.REBOOT)

    def _show_excused(self, reports: Mapping[str, Report], steps: Mapping[str, Step]) -> None:
        """A node that returns with the storm's fault is one that the breaker holds back from now on."""
        returned = [name for name, step in steps.items() if not step.incident and name in self.batch.excused]
        for node in self.context.slurm.nodes(returned):
            still_there = any(f.check == self.batch.excused[node.name] for f in reports[node.name].findings)
            if still_there and not node.out_of_service:
                withheld = Withheld(breaker.WHY, self.incidents[node.name].reason)
                self.context.door.show_withheld(node, withheld)


def _verdict(report: Report) -> str:
    lead = report.lead
    if lead:
        return f"{report.status}: {lead.message} [{lead.check}]"
    skipped = dict.fromkeys(f.check for f in report.findings if f.status is Status.SKIP)
    ran = {finding.check for finding in report.findings if finding.status is not Status.SKIP}
    not_run = [check for check in skipped if check not in ran]
    return f"{report.status}, without {', '.join(not_run)}" if not_run else str(report.status)
