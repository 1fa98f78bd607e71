"""`gpucheck checks`."""

import json

import click

from slurm_gpucheck.cli.output import json_option, print_json, print_table
from slurm_gpucheck.cli.settings import load_config
from slurm_gpucheck.model.results import SCHEMA


@click.command()
@json_option
def checks(as_json: bool) -> None:
    """List every check, with the mode and thresholds that this config gives it."""
    from slurm_gpucheck.review.reference import entries

    found = entries(load_config())
    if as_json:
        print_json({"schema": SCHEMA, "checks": [entry._asdict() for entry in found]})
    else:
        rows = (
            (*e[:3], e.summary, " ".join(f"{k}={json.dumps(v)}" for k, v in e.thresholds.items()))
            for e in found
        )
        print_table(("CHECK", "KIND", "MODE", "WHAT", "THRESHOLDS"), rows)
