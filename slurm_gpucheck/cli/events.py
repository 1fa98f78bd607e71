"""Printing the history's events and test figures."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from slurm_gpucheck.cli.output import print_table
from slurm_gpucheck.history.model import Event, Kind, Measured
from slurm_gpucheck.model.text import clock, number
from slurm_gpucheck.system import hostlist


def label_of(event: Event) -> str:
    """A finding goes by its status, and any other event by its kind."""
    if event.kind is Kind.FINDING and event.status:
        return event.status
    return event.kind.value


def message_of(event: Event) -> str:
    """With the job, unless the message names it already."""
    if event.job and f"job {event.job}" not in event.message:
        return f"{event.message} (job {event.job})"
    return event.message


def print_events(events: Iterable[Event]) -> None:
    """`events` are in the order of time."""
    print_table(("TIME", "NODES", "EVENT", "CHECK", "BY", "WHAT"), _event_rows(events))


def _event_rows(events: Iterable[Event]) -> Iterator[tuple[str, ...]]:
    """The same event on several nodes, in the same second, is one row."""
    for time, simultaneous in groupby(events, lambda event: clock(event.time)):
        groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for event in simultaneous:
            groups[label_of(event), event.check or "", event.actor, message_of(event)].append(event.node)
        for alike, nodes in groups.items():
            hosts = nodes[0] if len(nodes) == 1 else hostlist.fold(filter(None, nodes))
            yield time, hosts or "(all)", *alike


def print_measurements(measured: Iterable[Measured]) -> None:
    headings = "TIME", "NODE", "CHECK", "MEASUREMENT", "VALUE", "UNIT", "DEVICE"
    print_table(headings, map(_measurement_row, measured))


def _measurement_row(measured: Measured) -> tuple[str | None, ...]:
    figure = measured.measurement
    where = clock(measured.time), measured.node or "(all)"
    return *where, figure.check, figure.name, number(figure.value), figure.unit, figure.device


def print_measurement_ranges(measured: Sequence[Measured]) -> None:
    """One node's figures, each as the range over its devices."""
    groups: dict[tuple[str | None, str, str], list[Measured]] = defaultdict(list)
    for each in measured:
        groups[each.measurement.check, each.measurement.name, each.measurement.unit].append(each)
    rows = []
    for (check, name, unit), group in groups.items():
        figures = sorted((each.measurement for each in group), key=lambda figure: figure.value)
        least, most = figures[0], figures[-1]
        value = number(most.value)
        if least.value != most.value:
            value = f"{number(least.value)} ({least.device}) to {value}"
        rows.append((check, name, value, unit, clock(group[-1].time)))
    print_table(("CHECK", "MEASUREMENT", "VALUE", "UNIT", "TIME"), rows)
