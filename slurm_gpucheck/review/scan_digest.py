"""What the report takes from scans' results folders."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slurm_gpucheck.model.results import Finding, Report, Status
from slurm_gpucheck.review.peers import NodeFigures


class ScanDigest:
    """Takes the scans newest first. It keeps none of them, as one can be hundreds of megabytes."""

    def __init__(self, figures: NodeFigures) -> None:
        """`figures` gains those of the newest scan that it lacks, as when the scan ran on another host."""
        self.findings: list[Finding] = []  # the newest scan's that blame no one node
        self.pictures: dict[str, bytes] = {}  # PNGs by name, each from the newest scan that has it
        self._figures = figures
        self._has_newest = False

    def add(self, path: Path) -> None:
        """Raises GpucheckError."""
        # Matplotlib and the scanner are slow to import, and large.
        from slurm_gpucheck.scan import folder, plots

        scan = folder.load_results(path)
        if not self._has_newest:
            self._add_newest(scan)
        self.pictures |= plots.drawn(scan, skip=self.pictures.keys())

    def _add_newest(self, scan: Mapping[str, Any]) -> None:
        self._has_newest = True
        findings = map(Finding.from_json, scan["findings"])
        self.findings = [finding for finding in findings if finding.status is not Status.PASS]
        for report in map(Report.from_json, scan["nodes"]):
            missing = [m for m in report.measurements if report.node not in self._figures.tested[m.check]]
            self._figures.add(report.node, (((m.check, m.name, m.unit), m.value) for m in missing))
