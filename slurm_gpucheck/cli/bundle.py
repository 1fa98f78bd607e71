"""`gpucheck bundle`."""

from pathlib import Path

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import json_option, notices, print_json, print_line


@click.command()
@click.argument("node")
@click.option("--output", "-o", type=Path, help="By default gpucheck-NODE-TIME.tar.gz.")
@click.option(
    "--no-bug-report", is_flag=True, help="Leave out the vendor's own report, which can take minutes."
)
@json_option
def bundle(node: str, output: Path | None, no_bug_report: bool, as_json: bool) -> None:
    """Make one archive about NODE for a vendor's RMA. It works with the GPU, or the whole node, dead."""
    written = api.bundle(node, output, bug_report=not no_bug_report)
    notices(written.not_known)
    if as_json:
        print_json(written.to_json())
    else:
        print_line(written.path)
