"""One self-contained HTML page about the fleet."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.results import SCHEMA
from slurm_gpucheck.review import page, peers, scan_digest, suspects
from slurm_gpucheck.review.drain_chart import drain_chart
from slurm_gpucheck.review.fleet import Totals, read_fleet
from slurm_gpucheck.review.optional_history import OptionalHistory
from slurm_gpucheck.review.stats.record import Record
from slurm_gpucheck.review.stats.trends import trends
from slurm_gpucheck.system.files import write_bytes

_DEFAULT_SECONDS = 30 * 86400
_RUNS_SEARCHED = 10
_SUSPECTS_SHOWN = 10


class ReportResult(NamedTuple):
    path: Path
    totals: Totals
    not_known: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "path": str(self.path.absolute()),
            "totals": self.totals._asdict(),
            "not_known": list(self.not_known),
        }


def report(
    output: str | os.PathLike[str] = "gpucheck-report.html",
    *,
    since: float | None = None,
    results: Sequence[str | os.PathLike[str]] = (),
    config: Config | None = None,
) -> ReportResult:
    """Writes the page. Its period is 30 days, and `results` the latest scans' folders, by default."""
    config, now = config or load_config(), time.time()
    start = now - _DEFAULT_SECONDS if since is None else since
    slurm = connect(config)
    failed_jobs = slurm.ended_jobs(start, only_failed=True)
    with OptionalHistory() as history:
        fleet = read_fleet(config, slurm, history, now)
        runs = [] if results else history.read(lambda reader: reader.runs(_RUNS_SEARCHED))
        drains = history.read(lambda reader: drain_chart(reader, start, now))
        outages = history.read(lambda reader: Record.read(reader, fleet.nodes, start))
        ranked = history.read(lambda reader: suspects.rank(reader, failed_jobs, start))
        scans = history.read(lambda reader: scan_digest.of_runs(reader, runs))
        # The latest scan's figures are shown even if it is older than the period.
        figures_since = min(start, runs[0].time) if runs else start
        figures = history.read(lambda reader: peers.latest_figures(reader, figures_since))
        of_all_nodes = history.read(lambda reader: reader.measurements(nodes=[""], since=start, latest=True))
        gpu_models = history.read(lambda reader: reader.query("SELECT node, max(model) FROM gpus GROUP BY 1"))

    if results:
        scans = scan_digest.of_folders([Path(path) for path in results], figures)
    not_known = [*fleet.not_known, *scans.not_known]
    if history.problem and history.problem not in not_known:
        not_known.append(history.problem)

    content = page.Page(
        fleet=fleet,
        since=start,
        trends=trends(outages, start, now),
        drains=drains,
        suspects=ranked[:_SUSPECTS_SHOWN],
        peers=peers.compare(figures, dict(gpu_models)),
        cluster_figures=of_all_nodes,
        scan_findings=scans.findings,
        pictures=scans.pictures,
        not_known=not_known,
    )
    write_bytes(output, page.render(content).encode(errors="replace"))
    return ReportResult(Path(output), fleet.totals, not_known)
