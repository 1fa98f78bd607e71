"""One batch, from the fence's going up to its coming down."""

import math
import threading
from collections.abc import Mapping
from typing import Any

from slurm_gpucheck.config.deep import DeepSettings
from slurm_gpucheck.config.general import GateSettings
from slurm_gpucheck.deep import suite
from slurm_gpucheck.deep.repair import RESET_SECONDS
from slurm_gpucheck.drain.restraint import restrain
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.model.results import Action, Finding, Report, Status
from slurm_gpucheck.node import boot_proof
from slurm_gpucheck.remote.steps import Cancelled, Steps
from slurm_gpucheck.scan import engine
from slurm_gpucheck.scan.request import Request, tables_of
from slurm_gpucheck.scan.session import Setting
from slurm_gpucheck.sweeper import evidence, fence, offences, policy, reasons
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.sweeper.planning import Batch
from slurm_gpucheck.sweeper.policy import Step
from slurm_gpucheck.system.hostlist import fold

TESTED = "tested"  # the history's note, by node, of its last deep test
_PASSES = (Status.PASS, Status.WARN)


class Sitting:
    """If `run` raises, the fence stays up, and the next pass recovers as it does after a crash."""

    def __init__(
        self, context: Context, batch: Batch, switches: Mapping[str, str], stop: threading.Event
    ) -> None:
        self.context, self.batch, self.switches, self.stop = context, batch, switches, stop
        self.fence = fence.Fence(context, fence.name_for(batch, context.situation()))
        self.records = {name: record._replace(stage=policy.TESTING) for name, record in batch.records.items()}
        self.names = [node.name for node in batch.nodes]
        self.fast_passed: set[str] = set()
        level, seconds = (
            ("full", batch.burn_in_seconds) if batch.burn_in_seconds else (context.settings.level, None)
        )
        self.request = Request(batch.checks, level, seconds, tables=tables_of(context.config))

    def run(self) -> None:
        context, began, reports, problem = self.context, self.context.now(), {}, ""
        load = suite.Request((), self.request.level, self.request.duration).seconds(
            context.config.section(DeepSettings)
        )
        partners = f", with {fold(node.name for node in self.batch.partners)}" if self.batch.partners else ""
        with context.history.transaction():
            context.history.save(*self.records.values())
            context.history.add(
                *(Event(began, n, Kind.TESTING, ", ".join(self.batch.checks) + partners) for n in self.names)
            )
        log.info("testing %s%s: %s", fold(self.names), partners, ", ".join(self.batch.checks))
        try:
            job_id = self.fence.open(
                self.batch, context.settings.test_minutes + math.ceil(load / 60), self.stop
            )
            reports = self._test(context.steps(context.config, job_id, self.stop))
        except Cancelled as error:
            log.info("%s: %s", fold(self.names), error)
        except GpucheckError as error:
            problem = str(error)
            log.error("%s: %s", fold(self.names), problem)
            context.monitor.notify("error", self.names, None, problem)
            with context.history.transaction():
                context.history.add(
                    *(Event(context.now(), n, Kind.INCONCLUSIVE, problem) for n in self.names)
                )
                context.history.note(TESTED, dict.fromkeys(set(self.names) - set(self.records), began))
                at = context.situation()
                waits = (policy.interrupted(record, at, problem).record for record in self.records.values())
                context.history.save(*(record._replace(stage=policy.TESTING) for record in waits if record))
            if isinstance(error, SlurmError):  # a write that timed out may yet be applied
                return
        self.fence.end_job()
        self._conclude(reports, problem, context.now() - began)
        self.fence.close()

    def _test(self, steps: Steps) -> dict[str, Report]:
        context, at = self.context, self.context.situation(self.context.slurm.reservations())
        unsaved = [name for name, record in self.records.items() if not record.evidence_saved]
        for name, serial in evidence.collect(context, steps, unsaved, "drained").items():
            self._change(name, evidence_saved=True, serial=serial or self.records[name].serial)
        self._reset(
            steps, [n for n, record in self.records.items() if policy.remedy(record, at) is Action.RESET]
        )
        setting = Setting(
            context.config,
            steps,
            self.switches,
            causes={n: c for n, r in self.records.items() if (c := reasons.parsed(r.reason).check)},
            forgive=[name for name, record in self.records.items() if record.forgive],
            whole_node=True,
        )
        # The fast checks first, whatever the suite: a node that the next prolog would drain must not return.
        first = engine.run(setting, self.request._replace(checks=("fast",)), self.names).reports
        reports = {report.node: self._judged(report, at) for report in first}
        self.fast_passed = {name for name, report in reports.items() if report.status in _PASSES}
        sound = [name for name in self.names if name in self.fast_passed]
        if sound and (rest := tuple(check for check in self.batch.checks if check != "fast")):
            partners = [node.name for node in self.batch.partners]
            outcome = engine.run(
                setting._replace(trusted=partners), self.request._replace(checks=rest), sound + partners
            )
            context.history.add(
                *(
                    Event.of(f, context.now(), "", "sweeper")
                    for f in outcome.shared
                    if f.status is not Status.PASS
                )
            )
            for report in outcome.reports:
                findings = reports[report.node].findings + report.findings
                if "fast" not in self.batch.checks and report.status is Status.UNKNOWN:
                    findings += (Finding("suite", Status.UNKNOWN, "the suite gave no proof"),)
                merged = reports[report.node]._replace(findings=findings, measurements=report.measurements)
                reports[report.node] = self._judged(merged, at)
        return self._confirmed(steps, reports)

    def _judged(self, report: Report, at: policy.Situation) -> Report:
        record, excused = self.records.get(report.node), self.batch.excused.get(report.node, "")
        return policy.as_judged(record, report, at, [excused]) if record else report

    def _change(self, name: str, *events: Event, **fields: Any) -> None:
        self.records[name] = self.records[name]._replace(**fields)
        self.context.keep(name, Step(self.records[name], events))

    def _reset(self, steps: Steps, names: list[str]) -> None:
        """It is counted before it is done, so that no crash can win a node another."""
        context, saved = self.context, list(evidence.collect(self.context, steps, names, "before reset"))
        names = [
            n.name
            for n in context.slurm.nodes(saved)
            if reasons.is_free_to_write(n, self.records[n.name].reason)
        ]
        for name in names:
            record = self.records[name]
            event = Event(
                context.now(), name, Kind.REMEDY, "GPU reset", reasons.parsed(record.reason).check, "reset"
            )
            self._change(name, event, remedies=record.remedies + 1, confirmed=False)
        for name, answer in steps.each(names, {"op": "reset"}, RESET_SECONDS + 10).items():
            if answer.problem:
                self._change(
                    name, Event(context.now(), name, Kind.REMEDY, f"the reset failed: {answer.problem}")
                )
            else:
                self._change(name, forgive=True)

    def _confirmed(self, steps: Steps, reports: dict[str, Report]) -> dict[str, Report]:
        """Tells the nodes that passed, or a latched fault or an unproven boot would drain them again."""
        proven = set(self.batch.checks) >= set(self.context.settings.checks)
        passed = {n: r for n, r in self.records.items() if reports[n].status in _PASSES}
        gated = self.context.config.section(GateSettings).prove_boots
        needy = {
            n: r
            for n, r in passed.items()
            if r.forgive or gated or reasons.parsed(r.reason).check == boot_proof.CHECK
        }
        tasks = [
            {name: {"op": "repaired", "clear": record.forgive, "proven": proven}}
            for name, record in needy.items()
        ]
        for name, answer in steps.run(tasks, 30).items():
            if answer.problem:
                gap = Finding(
                    "node-state", Status.UNKNOWN, f"the pass could not be recorded: {answer.problem}"
                )
                reports[name] = reports[name]._replace(findings=(*reports[name].findings, gap))
        return reports

    def _conclude(self, reports: Mapping[str, Report], problem: str, seconds: float) -> None:
        context = self.context
        at = context.situation(context.slurm.reservations())
        with context.history.transaction():
            for report in reports.values():
                context.history.add_report(report, at.now, "sweeper", seconds=seconds)
                context.monitor.swept(report.status, seconds)
                log.info("%s tested: %s", report.node, report.reason or report.status)
            if set(self.batch.checks) >= set(context.settings.checks):
                context.history.note(TESTED, dict.fromkeys(reports, at.now))
        steps = {}
        for name, record in self.records.items():
            if name in reports and not at.overrides.paused:
                count = offences.count(context.history, reports[name], at)
                steps[name] = policy.conclude(record, reports[name], name in self.fast_passed, count, at)
            else:
                steps[name] = policy.interrupted(record, at, problem)
        fence.settle(context, self.records, steps)
        for report in reports.values():
            if report.node not in self.records and report.failures and at.may_intervene:
                self._drain_idle(report)

    def _drain_idle(self, report: Report) -> None:
        slurm = self.context.slurm
        allowed = restrain(self.context.config, slurm, report.failures).allowed
        if allowed and not slurm.node(report.node).out_of_service:
            slurm.drain([report.node], report._replace(findings=allowed).reason)
