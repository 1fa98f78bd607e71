"""What the report takes from scans: their pictures, and the newest one's findings."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from slurm_gpucheck.history.model import Kind, Run
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.results import Finding, Report, Status
from slurm_gpucheck.review.peers import NodeFigures
from slurm_gpucheck.review.timeline import finding_of
from slurm_gpucheck.system.files import MIB

_PICTURES = ("pairs-*.png", "straggler.png", "scaling.png")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_LARGEST_PICTURE = 8 * MIB


class ScanDigest(NamedTuple):
    findings: Sequence[Finding]  # the newest scan's that blame no one node
    pictures: dict[str, bytes]  # PNGs by name, each from the newest scan that has it
    not_known: Sequence[str] = ()


def of_runs(history: HistoryReader, runs: Sequence[Run]) -> ScanDigest:
    """`runs` are newest first. Their results.json stays unread, as each can take hundreds of megabytes."""
    if not runs:
        return ScanDigest([], {})
    pictures: dict[str, bytes] = {}
    not_known = []
    for run in runs:
        try:
            pictures = dict(_saved_pictures(Path(run.folder))) | pictures
        except OSError as error:
            not_known.append(f"A scan's pictures are left out: {error.filename}: {error.strerror}")
    events = history.events(nodes=[""], kinds=[Kind.FINDING], since=runs[0].time)
    findings = [finding_of(event) for event in events if event.run == runs[0].id]
    return ScanDigest(_without_passes(findings), pictures, not_known)


def of_folders(paths: Sequence[Path], figures: NodeFigures) -> ScanDigest:
    """These may be of another host, so `figures` gains those of the first that it lacks."""
    from slurm_gpucheck.scan import folder, plots  # Matplotlib is slow to import, and large

    findings: list[Finding] = []
    pictures: dict[str, bytes] = {}
    for place, scan in enumerate(map(folder.load_results, paths)):
        if place == 0:
            findings = [Finding.from_json(finding) for finding in scan["findings"]]
            for report in map(Report.from_json, scan["nodes"]):
                missing = [m for m in report.measurements if report.node not in figures.tested[m.check]]
                figures.add(report.node, (((m.check, m.name, m.unit), m.value) for m in missing))
        pictures |= plots.drawn(scan, skip=pictures.keys())
    return ScanDigest(_without_passes(findings), pictures)


def _saved_pictures(folder: Path) -> Iterator[tuple[str, bytes]]:
    """The folder may be a user's, so a link to another kind of file must not carry that into the page."""
    for name in sorted(os.listdir(folder)):
        path = folder / name
        if any(fnmatch(name, pattern) for pattern in _PICTURES) and path.is_file():
            with path.open("rb") as file:
                picture = file.read(_LARGEST_PICTURE)
            if picture.startswith(_PNG_SIGNATURE):
                yield path.stem, picture


def _without_passes(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.status is not Status.PASS]
