"""Printing results: JSON for programs, tables for people."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from slurm_gpucheck.model.results import Report, Status
from slurm_gpucheck.model.text import one_line

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "unknown": "magenta", "skip": "dim"}
PIPE_WIDTH = 10_000  # in a pipe a row stays one line, for grep


def console(*, stderr: bool = False) -> "Console":
    """Markup is off, because most of what we print is other people's text."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else PIPE_WIDTH
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def cell(value: object) -> "Text":
    """Any value as plain text; a Status gets its colour."""
    from rich.text import Text

    style = STYLES[value.value] if isinstance(value, Status) else ""
    return Text("" if value is None else one_line(str(value)), style=style)


def print_line(*parts: object) -> None:
    console().print(*map(cell, parts), soft_wrap=True)


def notice(text: str) -> None:
    """An aside, which stays out of a pipe."""
    click.echo(f"gpucheck: {one_line(text)}", err=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.table import Table

    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(cell(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    screen = console()
    with screen.capture() as captured:
        screen.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_json(data: Any) -> None:
    click.echo(json.dumps(data))


def print_findings(report: Report) -> None:
    """A report's findings, then its verdict."""
    if report.findings:
        print_table(
            ("STATUS", "CHECK", "ACTION", "FINDING"),
            ((f.status, f.check, f.action if f.action.rank else "", f.message) for f in report.findings),
        )
    print_line(f"{report.node}:", report.status, *([report.reason] if report.failures else []))


def finish(status: Status) -> NoReturn:
    """Ends the command with a Nagios exit code."""
    raise click.exceptions.Exit(status.exit_code)
