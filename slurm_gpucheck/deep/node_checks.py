"""Running the deep checks that a node does by itself."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from slurm_gpucheck.baseline import site
from slurm_gpucheck.checks.registry import unknown
from slurm_gpucheck.config import Config
from slurm_gpucheck.deep import needs, registry
from slurm_gpucheck.deep.context import Progress, no_progress
from slurm_gpucheck.deep.gpu import faults, library, parts, under_load
from slurm_gpucheck.deep.gpu.gpu_part import without_whole_card_claims
from slurm_gpucheck.deep.gpu.library import Library
from slurm_gpucheck.deep.node_under_test import NodeUnderTest
from slurm_gpucheck.deep.registry import DeepCheck
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.deep.result import INJECTED, DeepResult
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Finding, Measurement, Report, Status
from slurm_gpucheck.node import fast_checks, wrong_results
from slurm_gpucheck.remote import codec
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.system.child import Child, Send
from slurm_gpucheck.system.locations import node_name

_READING_SECONDS = 120.0  # for the node's state, before and after the checks


class NodeResult(NamedTuple):
    report: Report
    profile: str = ""
    raw: dict[str, Any] = {}  # JSON: the workers' and the tools' own figures


@dataclass(frozen=True)
class NodeChecks(Task[NodeResult]):
    checks: tuple[str, ...]
    level: str = "quick"
    duration: float | None = None
    required: frozenset[str] = frozenset()  # a missing tool makes these `unknown`, and the others `skip`
    whole_node: bool = False  # a GPU that is hidden from us leaves a gap in the proof
    gpus: tuple[str, ...] = ()  # numbers, addresses or UUIDs; by default, all that this process may use
    inject: tuple[str, ...] = ()
    may_drain: bool = False  # as in a RunContext

    @property
    def request(self) -> Request:
        return Request(self.checks, self.level, self.duration)

    def time_limit(self, config: Config) -> float:
        checks = [check for name, check in registry.all_deep_checks(config).items() if name in self.checks]
        load = self.request.load_seconds(config) if any(check.loads_gpus for check in checks) else 0
        return _READING_SECONDS + load + sum(check.time_limit(config, self.request) for check in checks)

    def run(self, config: Config, progress: Progress = no_progress) -> NodeResult:
        return _Run(self, config.for_node(node_name()), progress).result()


class _Run:
    def __init__(self, task: NodeChecks, config: Config, progress: Progress) -> None:
        self.task, self.config = task, config
        self.findings: list[Finding] = []
        self.measurements: list[Measurement] = []
        self.raw: dict[str, Any] = {}
        self.judged: tuple[str, ...] = ()
        self.has_loaded_gpus = False
        known = registry.all_deep_checks(config)
        self.checks = [c for name, c in known.items() if name in task.checks and not c.needs_partners]
        for name in sorted(set(task.checks) - {check.name for check in self.checks}):
            text = f"this node has no deep check named {name}: is its plugin or config missing here?"
            self.findings.append(Finding(name, Status.UNKNOWN, text))
        snapshot = fast_checks.read_node(config)
        self.chosen = parts.choose(config, snapshot, task.gpus, task.whole_node)
        gpus = self.chosen.units.gpus
        shown = {check.name: check.shows_faults for check in known.values() if not check.needs_partners}
        self.node = NodeUnderTest(
            config=config,
            profile=fast_checks.current_profile(config),
            snapshot=snapshot,
            gpus=gpus,
            whole_node=task.whole_node,
            checks=task.checks,
            full=task.level == "full",
            load_seconds=task.request.load_seconds(config),
            planted=faults.planted(task.inject, shown, task.checks, gpus),
            progress=progress,
            library=library.installed() or Library.CUPY,
        )
        for fault in self.node.planted.values():
            if self.node.library is Library.TORCH and fault not in library.TORCH_FAULTS:
                raise GpucheckError(f"--inject {fault} needs CuPy, and this node's GPUs run through PyTorch")

    def result(self) -> NodeResult:
        node = self.node
        with closing(node.workers):
            if library.installed() and any(check.uses_workers for check in self.checks):
                node.workers.prepare()
            for check in self.checks:
                self._run_check(check)
        if node.workers.raw:
            self.raw = {"gpus": node.workers.raw, "pairs": []} | self.raw
        if self.measurements:
            self.findings += site.judge(self.config, self.measurements, node.profile.name)
        if self.has_loaded_gpus:
            loaded = (*node.gpus, *self.chosen.cards.gpus)
            self.findings += under_load.changes(self.config, node.profile, node.snapshot, loaded)
        for number, fault in node.planted.items():
            self.findings.append(Finding(INJECTED, Status.SKIP, f"GPU{number} had the fault {fault} planted"))
        report = fast_checks.report_of(node.snapshot, self.findings)
        report = report._replace(measurements=tuple(self.measurements), judged=self.judged, deep=True)
        return NodeResult(report, node.profile.name, self.raw)

    def _run_check(self, check: DeepCheck) -> None:
        """Whatever goes wrong with one check, the others still run."""
        gpus, refusals = self.chosen.units if check.uses_workers else self.chosen.cards
        if check.loads_gpus:
            self.findings += [refusal._replace(check=check.name) for refusal in refusals]
            if not gpus:
                return
        if tool := next((tool for tool in check.needs if not needs.is_installed(tool)), None):
            why = needs.describe_missing(tool, self.node.snapshot.driver.cuda)
            self.findings.append(needs.missing_tool(check.name, why, self.task.required))
            return
        self.node.progress(check.name)
        if check.loads_gpus:
            self.has_loaded_gpus = True
        if not check.uses_workers and check.name != "fast":  # which runs while the workers start
            self.node.workers.close()  # other programs need the GPUs to themselves
        try:
            result = self._call(check)
        except GpucheckError as error:
            result = DeepResult([unknown(None, str(error))])
        except Exception as error:
            result = DeepResult([unknown(None, f"the check {check.name} broke: {error!r}")])
        if check.uses_workers:
            result = without_whole_card_claims(result, gpus)
            result = result.with_note_on_pass(f"through {self.node.library.value}")
        self._keep(check, result)
        if self.task.may_drain:  # at once, as a long run may be cut short
            self.findings += wrong_results.latch([f for f in self.findings if f.check == check.name])

    def _call(self, check: DeepCheck) -> DeepResult:
        options = check.options(self.config)
        node = self.node if check.uses_workers else replace(self.node, gpus=self.chosen.cards.gpus)
        if not check.is_plugin:
            result: DeepResult = check.function(node, **options)
            return result
        seconds = check.time_limit(self.config, self.task.request)
        if check.loads_gpus:
            seconds += self.node.load_seconds
        return _call_apart(check, node, options, seconds)

    def _keep(self, check: DeepCheck, result: DeepResult) -> None:
        findings: Sequence[Finding] = result.findings or [unknown(None, f"{check.name} gave no result")]
        for finding in findings:
            keeps_its_name = check.built_in and finding.check  # `fast` passes on those of the fast checks
            self.findings.append(finding if keeps_its_name else finding._replace(check=check.name))
        self.measurements += [measurement._replace(check=check.name) for measurement in result.measurements]
        self.raw |= codec.encode(result.raw)
        if check.built_in:
            self.judged += result.judged


def _call_apart(check: DeepCheck, node: NodeUnderTest, options: dict[str, Any], seconds: float) -> DeepResult:
    """A site's check runs in a process group of its own, so a hang or a crash costs only its verdict."""

    def work(send: Send) -> None:
        os.setsid()
        send(os.getpid())
        send(codec.encode(check.function(node, **options)))

    child, messages = Child(work), []
    try:
        for message in child.messages(time.monotonic() + seconds):
            messages.append(message)
    finally:
        if messages:
            with suppress(ProcessLookupError):
                os.killpg(messages[0], signal.SIGKILL)
    if child.outcome == "late":
        raise GpucheckError(f"the check {check.name} did not finish in {seconds:g} s")
    if child.outcome != "ended":
        raise GpucheckError(f"the check {check.name} broke: {child.outcome}")
    try:
        result: DeepResult = codec.decode(DeepResult, messages[-1])
    except codec.WrongShape as error:
        raise GpucheckError(f"the check {check.name} must return a DeepResult: {error}") from None
    return result
