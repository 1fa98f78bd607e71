"""`gpucheck acceptance`."""

from collections import defaultdict
from pathlib import Path

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import finish, json_option, print_json, print_line, print_table
from slurm_gpucheck.system.hostlist import fold


@click.command()
@click.argument("nodes", default="")
@click.option(
    "--output", "-o", type=Path, default="gpucheck-acceptance.html", show_default=True, help="The page."
)
@json_option
def acceptance(nodes: str, output: Path, as_json: bool) -> None:
    """Write a printable report of a burn-in.

    It covers the latest burn-in of NODES, or of all nodes, with each figure against its limit.
    """
    result = api.acceptance(nodes, output)
    if as_json:
        print_json(result.to_json())
    else:
        groups = defaultdict(list)
        for record in result.nodes:
            signed = f"; signed off by {record.sign_off.actor}" if record.sign_off else ""
            groups[record.status, record.outcome + signed].append(record.node)
        print_table(("NODES", "STATUS", "BURN-IN"), [(fold(names), *row) for row, names in groups.items()])
        print_line("The report is", result.path)
    finish(result.status)
