"""The history as JSON and as CSV, written while it is read."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import click

from slurm_gpucheck.api.history import HistoryStream
from slurm_gpucheck.cli.output import batches, finish, notice
from slurm_gpucheck.history.model import Event, Measured
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA, Measurement, Status
from slurm_gpucheck.model.text import clock
from slurm_gpucheck.review.spreadsheet import csv_line


def print_as_json(found: HistoryStream) -> None:
    """The document of `HistoryResult.to_json`. Damage half-way ends it early, with the key `error`."""
    events, measurements = _started(found.events), _started(found.measurements)
    click.echo(f'{{"schema": {SCHEMA}', nl=False)
    ending: dict[str, object] = {"not_known": list(found.not_known)}
    try:
        _print_json_list("events", events)
        _print_json_list("measurements", measurements)
    except GpucheckError as error:
        notice(str(error))
        ending |= {"status": Status.UNKNOWN.value, "error": str(error)}
    click.echo(f", {json.dumps(ending).removeprefix('{')}")
    if "error" in ending:
        finish(Status.UNKNOWN)


def _started(rows: Iterator[Event | Measured]) -> Iterator[Event | Measured]:
    """Reads the first row now, so that most errors come before anything is printed."""
    return chain(list(islice(rows, 1)), rows)


def _print_json_list(key: str, rows: Iterable[Event | Measured]) -> None:
    click.echo(f', "{key}": [', nl=False)
    separator = ""
    try:
        for batch in batches(rows):
            without_brackets = json.dumps([row.to_json() for row in batch])[1:-1]
            click.echo(separator + without_brackets, nl=False)
            separator = ", "
    finally:
        click.echo("]", nl=False)


def print_events_as_csv(events: Iterator[Event]) -> None:
    rows = (
        event.to_json() | {"time": clock(event.time), "evidence": " | ".join(event.evidence)}
        for event in events
    )
    print_csv(Event._fields, (row.values() for row in rows))


def print_measurements_as_csv(measured: Iterator[Measured]) -> None:
    rows = ((clock(each.time), each.node, each.run, *each.measurement) for each in measured)
    print_csv(("time", "node", "run", *Measurement._fields), rows)


def print_csv(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    click.echo(csv_line(headings), nl=False)
    for batch in batches(rows):
        click.echo("".join(map(csv_line, batch)), nl=False)
