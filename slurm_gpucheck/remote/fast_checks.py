"""The fast checks, as a task."""

from dataclasses import dataclass

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.results import Finding, Report, Status
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.node import fast_checks
from slurm_gpucheck.remote.task import Task

_NAME = "fast"
_HIDDEN_CHECK = "gpu-hidden"


@dataclass(frozen=True)
class FastChecks(Task[Report]):
    """Judges the node now. The report passes only if every GPU was in sight."""

    own_gpus_only: bool = False  # in a job that holds some of the GPUs, those are enough

    def run(self, config: Config) -> Report:
        outcome = fast_checks.run_checks(config, "deep")
        report, node = outcome.report, outcome.snapshot
        findings = list(report.findings)
        ports = counted(len(node.network.ports), "RDMA port")
        proof = f"no fault in {counted(len(node.gpus), 'GPU')} and {ports}"
        hidden = sum(device.hidden for device in node.gpus_on_bus)
        if hidden and self.own_gpus_only and node.gpus:
            findings = [finding for finding in findings if finding.check != _HIDDEN_CHECK]
            verdict = Finding(
                _NAME, Status.PASS, f"{proof}; did not check {counted(hidden, 'GPU')} outside this job"
            )
        elif hidden:
            text = f"did not check {counted(hidden, 'GPU')} hidden from this process"
            verdict = Finding(_NAME, Status.UNKNOWN, text)
        else:
            verdict = Finding(_NAME, Status.PASS, proof)
        if not report.failures:
            findings.append(verdict)
        return report._replace(findings=tuple(findings), deep=True)
