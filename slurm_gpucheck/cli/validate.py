"""`gpucheck validate`."""

from pathlib import Path

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import finish, json_option, print_json, print_paragraph


@click.command()
@click.argument("file", type=Path, required=False)
@json_option
def validate(file: Path | None, as_json: bool) -> None:
    """Check a config file, by default this host's. It needs neither Slurm nor a GPU."""
    config = api.validate(file)
    if as_json:
        print_json(config.to_json())
    elif config.exists:
        profiles = ", ".join(config.profiles) or "none"
        print_paragraph(f"{config.path} is valid. Mode: {config.mode}. Profiles: {profiles}.")
    else:
        print_paragraph(f"There is no {config.path}, so every setting has its default.")
    finish(config.status)
