"""Printing results: JSON for programs, tables for people."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from slurm_gpucheck.model.results import Action, Report, Status
from slurm_gpucheck.model.text import one_line

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "unknown": "magenta", "skip": "dim"}
PIPE_WIDTH = 10_000  # in a pipe a row stays one line, for grep
WIDTH_VARIABLE = "GPUCHECK_COLUMNS"
_NARROWEST = 40
LONGEST_TEXT = 4000
_ROWS_THAT_SET_WIDTHS = 10_000  # a later row with a wider cell is a little out of line
_ROWS_AT_ONCE = 1000
T = TypeVar("T")


def console(*, stderr: bool = False) -> "Console":
    """Markup is off, because most of what we print is other people's text."""
    from rich.console import Console

    width = None if os.isatty(2 if stderr else 1) else _width_in_a_pipe()
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def _width_in_a_pipe() -> int:
    wanted = os.environ.get(WIDTH_VARIABLE, "")
    return max(int(wanted), _NARROWEST) if wanted.isdecimal() else PIPE_WIDTH


def cell(value: object) -> "Text":
    """Any value as plain text; a Status gets its colour."""
    from rich.text import Text

    style = STYLES[value.value] if isinstance(value, Status) else ""
    return Text("" if value is None else one_line(str(value)), style=style)


def print_line(*parts: object) -> None:
    """Never wrapped, so that a path or a command can be copied."""
    console().print(*map(cell, parts), soft_wrap=True)


def notice(text: str) -> None:
    """An aside, which stays out of a pipe."""
    lines = [f"gpucheck: {one_line(text)}"]
    if os.isatty(2):
        from slurm_gpucheck.cli.table import wrapped

        lines = wrapped(one_line(text), console(stderr=True).width, "gpucheck: ")
    click.echo("\n".join(lines), err=True)


def notices(texts: Iterable[str]) -> None:
    for text in texts:
        notice(text)


def print_paragraph(text: str, label: str = "") -> None:
    """On a terminal it wraps between words, and its lines hang under the label."""
    from slurm_gpucheck.cli.table import wrapped

    click.echo("\n".join(wrapped(one_line(text, LONGEST_TEXT), console().width, label)))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """On a terminal that is too narrow for the table, its widest columns go below each row."""
    from rich.color import ColorSystem
    from rich.style import Style

    from slurm_gpucheck.cli.table import Cell, Layout

    screen = console()
    colours = ColorSystem.STANDARD if screen.color_system and not screen.no_color else None

    def styled(text: str, style: str) -> Cell:
        return Cell(text, Style.parse(style).render(text, color_system=colours))

    def cell_of(value: object) -> Cell:
        if isinstance(value, Status):
            return styled(value.value, STYLES[value.value])
        text = "" if value is None else one_line(str(value))
        return Cell(text, text)

    cells = ([cell_of(value) for value in row] for row in rows)
    first_rows = list(islice(cells, _ROWS_THAT_SET_WIDTHS))
    titles = [one_line(heading) for heading in headings]
    layout = Layout.fitting(titles, first_rows, screen.width)
    if screen.width < PIPE_WIDTH and 0 < len(first_rows) < _ROWS_THAT_SET_WIDTHS:
        layout = layout.without_empty_columns(first_rows)
    click.echo("\n".join(layout.main_lines([styled(title, "bold") for title in titles])))
    for batch in batches(chain(first_rows, cells)):
        click.echo("\n".join(line for row in batch for line in layout.lines(row)))


def batches(rows: Iterable[T]) -> Iterator[list[T]]:
    """Each `click.echo` flushes, so a long output is written some rows at a time."""
    remaining = iter(rows)
    while batch := list(islice(remaining, _ROWS_AT_ONCE)):
        yield batch


def print_json(data: Any) -> None:
    click.echo(json.dumps(data))


def print_findings(report: Report, not_run: Sequence[str] = ()) -> None:
    """A report's findings, then its verdict."""
    rows = []
    for finding in report.findings:
        action = None if finding.action is Action.NONE else finding.action
        rows.append((finding.status, finding.check, action, finding.message))
    if rows:
        print_table(("STATUS", "CHECK", "ACTION", "FINDING"), rows)
    if not_run:
        print_paragraph(", ".join(not_run), "Not run: ")
    if report.failures:
        print_paragraph(report.reason, "As a drain reason: ")
    print_line(f"{report.node}:", report.status)


def finish(status: Status) -> NoReturn:
    """Ends the command with a Nagios exit code."""
    raise click.exceptions.Exit(status.exit_code)
