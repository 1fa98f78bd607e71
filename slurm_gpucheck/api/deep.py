"""The deep checks, on this node."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.api.context import load_config
from slurm_gpucheck.baseline.model import Sample, medians
from slurm_gpucheck.config import Config
from slurm_gpucheck.deep import registry
from slurm_gpucheck.deep.context import RunContext, ThisNode, no_progress
from slurm_gpucheck.deep.needs import is_installed
from slurm_gpucheck.deep.node_checks import NodeChecks
from slurm_gpucheck.deep.request import Request, tables_of
from slurm_gpucheck.deep.result import not_run
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Report, Status
from slurm_gpucheck.scan import choices, engine
from slurm_gpucheck.system.locations import node_name
from slurm_gpucheck.vendors import programs

_ALSO_IN_A_SOAK = ("dcgm",)
_IN_A_SOAK_WHERE_INSTALLED = ("rvs",)  # each has its program's name


class DeepRun(NamedTuple):
    report: Report
    raw: dict[str, Any]  # JSON: the workers' and the tools' own figures, of the last iteration

    @property
    def status(self) -> Status:
        return self.report.status

    @property
    def not_run(self) -> list[str]:
        """The checks that did not apply, or whose tools are not installed."""
        return not_run(self.report)

    def to_json(self) -> dict[str, Any]:
        return self.report.to_json() | {"not_run": self.not_run, "raw": self.raw}


def deep(
    *,
    checks: Sequence[str] = (),
    level: str = "quick",
    duration: float | None = None,
    iterations: int = 1,
    gpus: Sequence[str | int] = (),
    inject: Sequence[str] = (),
    path: str | os.PathLike[str] | None = None,
    settings: Mapping[str, object] | None = None,
    progress: Callable[[str], None] = no_progress,
    config: Config | None = None,
) -> DeepRun:
    """Runs deep checks on this node, which puts its GPUs under load. Slurm is never called.

    With no `checks` it runs fast, memory, compute and bandwidth, and dcgm and rvs too at the level `full`.
    `gpus` are numbers, PCI addresses or UUIDs. `inject` plants faults, each as `FAULT` or `FAULT:GPU`.
    `path` is the folder for storage and ingest. `settings` overrides keys such as `storage.depth`.
    """
    config = config or load_config()
    known = registry.all_deep_checks(config)
    defaults = [name for name, check in known.items() if check.default and not check.needs_partners]
    if level == "full":
        defaults += _ALSO_IN_A_SOAK
        defaults += filter(is_installed, _IN_A_SOAK_WHERE_INSTALLED)
    overrides = {"storage.path": os.path.abspath(path) if path else None, **(settings or {})}
    request = Request(tuple(defaults), tables=tables_of(config))
    request = choices.changed(config, request, checks, level, duration, iterations, overrides)
    own = tuple(name for name in request.checks if not known[name].needs_partners)
    others = request._replace(checks=tuple(name for name in request.checks if name not in own), iterations=1)
    names = tuple(map(str, gpus.split(",") if isinstance(gpus, str) else gpus))
    if others.checks and names:
        variable = programs.variables()[0]
        raise GpucheckError(f"--gpus does not apply to {others.checks[0]}: set {variable}")
    faults = tuple(choices.as_list(inject))
    task = NodeChecks(own, level, duration, frozenset(request.named), gpus=names, inject=faults)
    reports = []
    raw: dict[str, Any] = {}
    for _ in range(iterations):
        if own or faults:
            report, _, raw = task.run(config, progress)
            reports.append(report)
        if others.checks:
            outcome = engine.run(
                RunContext(config, ThisNode(config), progress=progress), others, [node_name()]
            )
            report = outcome.reports[0]
            reports.append(report._replace(findings=(*report.findings, *outcome.shared)))
    return DeepRun(_merged(reports), raw)


def _merged(reports: Sequence[Report]) -> Report:
    """All the findings, and the median of each figure."""
    figures = medians(Sample(measurement) for report in reports for measurement in report.measurements)
    return reports[0]._replace(
        findings=tuple(dict.fromkeys(finding for report in reports for finding in report.findings)),
        measurements=tuple(sample.measurement for sample in figures),
    )
