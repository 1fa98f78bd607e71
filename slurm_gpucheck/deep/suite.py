"""Old forms, for the sweeper that is being replaced."""

from typing import Any, NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.deep import DeepSettings
from slurm_gpucheck.deep.node_checks import NodeChecks
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.node import fast_checks


class Request(NamedTuple):
    checks: tuple[str, ...]
    level: str
    duration: float | None

    def seconds(self, settings: DeepSettings) -> float:
        return self.duration or (settings.full_seconds if self.level == "full" else settings.quick_seconds)


def operation(config: Config, forgive: bool = False, **fields: Any) -> dict[str, Any]:
    if forgive and fields["checks"] == ["fast"]:
        report = fast_checks.run_checks(config, "deep", forgive=True).report
        report = report._replace(findings=(*report.findings, Finding("fast", Status.PASS, "ran")), deep=True)
        return {"report": report.to_json(), "profile": "", "raw": {}}
    result = NodeChecks(**fields).run(config)
    return {"report": result.report.to_json(), "profile": result.profile, "raw": result.raw}
