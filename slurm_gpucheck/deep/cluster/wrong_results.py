"""Telling nodes of the wrong results that only a comparison across GPUs or nodes has shown."""

from collections.abc import Sequence
from dataclasses import dataclass

from slurm_gpucheck.config import Config
from slurm_gpucheck.deep.cluster_under_test import Pass
from slurm_gpucheck.deep.context import RunContext
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.node import wrong_results
from slurm_gpucheck.remote.task import Task

_SECONDS = 30.0


@dataclass(frozen=True)
class LatchWrongResults(Task[list[Finding]]):
    findings: Sequence[Finding]

    def run(self, config: Config) -> list[Finding]:
        return wrong_results.latch(self.findings)


def latch_on_nodes(context: RunContext, found: Pass, check: str) -> None:
    tasks = {}
    for node, report in found.reports.items():
        wrong = [failure for failure in report.failures if failure.wrong_result and failure.check == check]
        if wrong and node not in context.partners:
            tasks[node] = LatchWrongResults(wrong)
    if not (tasks and context.may_drain):
        return
    for node, answer in context.launcher.run([{node: tasks[node]} for node in tasks], _SECONDS).items():
        if answer.value is None:
            found.add(node, Finding(check, Status.WARN, f"the wrong result is not latched: {answer.problem}"))
        else:
            found.add(node, *answer.value)
