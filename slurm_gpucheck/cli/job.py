"""`gpucheck job`."""

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.job_output import print_diagnosis
from slurm_gpucheck.cli.output import json_option, notice, print_json
from slurm_gpucheck.system.files import write_bytes


@click.command()
@click.argument("targets", nargs=-1, metavar="JOBID | --files PATH...")
@click.option("--files", is_flag=True, help="Judge saved output, dumps and folders of them, with no Slurm.")
@click.option(
    "--with",
    "more_files",
    metavar="PATH",
    multiple=True,
    help="Another file or folder of an ended job, such as its steps' output or its dumps.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(1, 60),
    metavar="SECONDS",
    default=4.0,
    show_default=True,
    help="How long to watch a running job.",
)
@click.option(
    "--ras/--no-ras",
    default=None,
    help="Query NCCL RAS on a job that has stopped, even where that can crash it; or never query it.",
)
@click.option("--html", metavar="FILE", help="Also write a page with the ranks as heat maps.")
@json_option
def job(
    targets: tuple[str, ...],
    files: bool,
    more_files: tuple[str, ...],
    seconds: float,
    ras: bool | None,
    html: str | None,
    as_json: bool,
) -> None:
    """Say why a job hangs, lags or died, down to the rank.

    Exit codes: 0 healthy, 1 slow, 2 hung or failed, 3 unknown.
    """
    if files:
        diagnosis = api.job_files([*targets, *more_files])
    elif len(targets) == 1:
        diagnosis = api.job(targets[0], seconds=seconds, ras=ras, more_files=more_files)
    else:
        raise click.UsageError("give one job id, or --files and paths")
    if html:
        write_bytes(html, api.job_page(diagnosis).encode(errors="replace"))
    if as_json:
        print_json(diagnosis.to_json())
    else:
        print_diagnosis(diagnosis)
    if html:
        notice(f"wrote {html}")
    raise click.exceptions.Exit(diagnosis.exit_code)
