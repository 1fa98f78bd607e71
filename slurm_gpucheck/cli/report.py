"""`gpucheck report`."""

import time
from pathlib import Path

import click

from slurm_gpucheck.cli.output import json_option, notice, print_json, print_line
from slurm_gpucheck.cli.settings import connect, load_config, open_history
from slurm_gpucheck.cli.times import Moment
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA
from slurm_gpucheck.system.files import write_bytes

_RUNS_SEARCHED = 10


@click.command()
@click.option("--output", "-o", type=Path, default="gpucheck-report.html", show_default=True)
@click.option("--since", type=Moment(), default="30d", show_default=True, help="The start of the period.")
@click.option(
    "--results", type=Path, multiple=True, help="A scan's results folder. By default, the latest scans'."
)
@json_option
def report(output: Path, since: float, results: tuple[Path, ...], as_json: bool) -> None:
    """Write one self-contained HTML page about the fleet."""
    from slurm_gpucheck.review import fleet, page, suspects
    from slurm_gpucheck.scan import folder

    config, history, now = load_config(), open_history(), time.time()
    slurm = connect(config)
    view = fleet.view(config, slurm.nodes(), slurm.reservations(), history.records(), now)
    scans = [folder.load_results(path) for path in results]
    for run in () if results else history.runs(_RUNS_SEARCHED):
        try:
            scans.append(folder.load_results(Path(run.folder)))
        except GpucheckError as error:
            notice(f"a scan's pictures are left out: {error}")
    ranked = suspects.rank(history, suspects.failed_jobs(slurm, since), since)
    write_bytes(output, page.render(view, history, scans, ranked, since, now).encode(errors="replace"))
    if as_json:
        print_json({"schema": SCHEMA, "path": str(output.absolute()), "totals": view.totals})
    else:
        print_line(output)
