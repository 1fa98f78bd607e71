"""The fast checks, as a task."""

from dataclasses import dataclass

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.results import Finding, Report, Status
from slurm_gpucheck.node import fast_checks
from slurm_gpucheck.remote.task import Task


@dataclass(frozen=True)
class FastChecks(Task[Report]):
    """Judges the whole node now. The report passes only if every GPU was in sight."""

    def run(self, config: Config) -> Report:
        outcome = fast_checks.run_checks(config, "deep")
        report, node = outcome.report, outcome.snapshot
        hidden = [d for d in node.pci if d.kind == "gpu" and d.hidden and not d.excluded]
        findings = list(report.findings)
        if hidden:
            text = f"{len(hidden)} GPU(s) are hidden from this process, so they were not checked"
            findings.append(Finding("fast", Status.UNKNOWN, text))
        elif not report.failures:
            text = f"no fault in {len(node.gpus)} GPU(s) and {len(node.network.ports)} RDMA port(s)"
            findings.append(Finding("fast", Status.PASS, text))
        return report._replace(findings=tuple(findings), deep=True)
