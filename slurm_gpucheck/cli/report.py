"""`gpucheck report`."""

from pathlib import Path

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import json_option, notices, print_json, print_line
from slurm_gpucheck.cli.times import Moment


@click.command()
@click.option(
    "--output", "-o", type=Path, default="gpucheck-report.html", show_default=True, help="The page."
)
@click.option("--since", type=Moment(), default="30d", show_default=True, help="The start of the period.")
@click.option(
    "--results", type=Path, multiple=True, help="A scan's results folder. By default, the latest scans'."
)
@json_option
def report(output: Path, since: float, results: tuple[Path, ...], as_json: bool) -> None:
    """Write one self-contained HTML page about the fleet."""
    written = api.report(output, since=since, results=results)
    notices(written.not_known)
    if as_json:
        print_json(written.to_json())
    else:
        print_line(written.path)
