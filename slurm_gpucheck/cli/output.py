"""Printing results: JSON for programs, tables for people."""

import json
import os
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from slurm_gpucheck.model.results import Action, Report, Status
from slurm_gpucheck.model.text import one_line

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "unknown": "magenta", "skip": "dim"}
PIPE_WIDTH = 10_000  # in a pipe a row stays one line, for grep
COLUMN_GAP = 2
ROOM_TO_WRAP = 44  # a narrower column of prose is hard to read, and splits GPU UUIDs
LONGEST_TEXT = 4000


def console(*, stderr: bool = False) -> "Console":
    """Markup is off, because most of what we print is other people's text."""
    from rich.console import Console

    width = None if os.isatty(2 if stderr else 1) else PIPE_WIDTH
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


def notices(texts: Iterable[str]) -> None:
    for text in texts:
        notice(text)


def print_paragraph(text: str, label: str = "") -> None:
    """Wraps between words only, so that a PCI address or a path stays whole. Lines hang under the label."""
    lines = textwrap.wrap(
        one_line(text, LONGEST_TEXT),
        width=console().width,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )
    click.echo("\n".join(lines))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """On a terminal that is too narrow for the table, its widest columns go below each row."""
    from rich.table import Table

    screen = console()
    cells = [[cell(value) for value in row] for row in (headings, *rows)]
    widths = [
        max(row[column].cell_len for row in cells if column < len(row)) for column in range(len(headings))
    ]
    below = _columns_that_do_not_fit(widths, screen.width)

    table = Table(box=None, pad_edge=False, header_style="bold")
    for column, heading in enumerate(cells[0]):
        if column not in below:
            table.add_column(heading, overflow="fold")
    for row in cells[1:]:
        table.add_row(*(text for column, text in enumerate(row) if column not in below))
    with screen.capture() as captured:
        screen.print(table)
    lines = [line.rstrip() for line in captured.get().splitlines()]
    if not below:
        click.echo("\n".join(lines))
        return
    click.echo(lines[0])
    for line, row in zip(lines[1:], cells[1:], strict=True):
        click.echo(line)
        for column, text in enumerate(row):
            if column in below and text:
                label = f"{headings[column].capitalize()}: " if len(below) > 1 else ""
                print_paragraph(text.plain, f"    {label}")


def _columns_that_do_not_fit(widths: Sequence[int], screen_width: int) -> set[int]:
    """None, if the last column has room to wrap in place."""
    if sum(widths[:-1]) + COLUMN_GAP * (len(widths) - 1) + min(widths[-1], ROOM_TO_WRAP) <= screen_width:
        return set()
    kept = dict(enumerate(widths))
    while len(kept) > 1 and sum(kept.values()) + COLUMN_GAP * (len(kept) - 1) > screen_width:
        del kept[max(kept, key=kept.__getitem__)]
    if sum(kept.values()) > screen_width:
        return set()
    return set(range(len(widths))) - set(kept)


def print_json(data: Any) -> None:
    click.echo(json.dumps(data))


def print_findings(report: Report) -> None:
    """A report's findings, then its verdict."""
    rows = []
    for finding in report.findings:
        action = None if finding.action is Action.NONE else finding.action
        rows.append((finding.status, finding.check, action, finding.message))
    if rows:
        print_table(("STATUS", "CHECK", "ACTION", "FINDING"), rows)
    if report.failures:
        print_line(f"{report.node}:", report.status, report.reason)
    else:
        print_line(f"{report.node}:", report.status)


def finish(status: Status) -> NoReturn:
    """Ends the command with a Nagios exit code."""
    raise click.exceptions.Exit(status.exit_code)
