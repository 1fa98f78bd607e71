"""`gpucheck import`."""

import textwrap
from collections import Counter

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import json_option, print_json
from slurm_gpucheck.model.text import counted, one_line

_OUTCOMES = {
    "native": "became settings",
    "covered": "covered by built-in checks",
    "command": "became site commands",
    "dropped": "dropped",
}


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
        _tell(f"Dropped line{'s' if len(lines) > 1 else ''} {', '.join(lines)}: {why}.")
    counts = Counter(line.outcome.value for line in imported.lines)
    outcomes = (f"{counts[outcome]} {words}" for outcome, words in _OUTCOMES.items() if counts[outcome])
    _tell(f"Of {counted(len(imported.lines), 'line')}: {', '.join(outcomes) or 'nothing to import'}.")
    if not adopt:
        _tell("With --adopt, the sweeper also tests and resumes the nodes that NHC has drained.")


def _tell(text: str) -> None:
    click.echo(textwrap.fill(one_line(text, 2000), 80, subsequent_indent="  "), err=True)
