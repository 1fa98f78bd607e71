"""`gpucheck import`."""

import textwrap
from collections import Counter

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import json_option, print_json
from slurm_gpucheck.model.text import one_line


@click.group("import")
def import_() -> None:
    """Turn another health checker's config into ours."""


@import_.command()
@click.argument("file")
@click.option("--adopt", is_flag=True, help="Have the sweeper take over the nodes that NHC has drained.")
@json_option
def nhc(file: str, adopt: bool, as_json: bool) -> None:
    """Print a config that does what this nhc.conf does. Nothing in the file is run."""
    imported = api.import_nhc(file, adopt=adopt)
    if as_json:
        print_json(imported.to_json())
        return
    click.echo(imported.config, nl=False)
    numbers: dict[str, list[str]] = {}
    for line in imported.dropped:
        numbers.setdefault(line.why, []).append(str(line.line))
    for why, lines in numbers.items():
        _tell(f"Dropped line{'s' if lines[1:] else ''} {', '.join(lines)}: {why}.")
    counts = Counter(line.outcome.value for line in imported.lines)
    _tell(
        ", ".join([f"{len(imported.lines)} lines", *(f"{n} {outcome}" for outcome, n in counts.items())])
        + "."
    )
    if not adopt:
        _tell("With --adopt, the sweeper also tests and resumes the nodes that NHC has drained.")


def _tell(text: str) -> None:
    click.echo(textwrap.fill(one_line(text, 2000), 80, subsequent_indent="  "), err=True)
