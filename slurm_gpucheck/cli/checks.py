"""`gpucheck checks`."""

import json

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import json_option, print_json, print_table


@click.command()
@click.option("--node", help="As the config has them for this node. By default, for this host.")
@json_option
def checks(node: str | None, as_json: bool) -> None:
    """List every check, with its mode and thresholds."""
    found = api.checks(node=node)
    if as_json:
        print_json(found.to_json())
        return
    rows = []
    for entry in found.checks:
        thresholds = " ".join(f"{key}={json.dumps(value)}" for key, value in entry.thresholds.items())
        rows.append((entry.name, entry.kind, entry.mode, entry.summary, thresholds))
    print_table(("CHECK", "KIND", "MODE", "WHAT", "THRESHOLDS"), rows)
