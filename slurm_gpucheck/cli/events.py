"""Printing the history's events and test figures."""

from collections import defaultdict
from collections.abc import Sequence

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


def print_events(events: Sequence[Event]) -> None:
    """The same event on several nodes is one row."""
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for event in events:
        row = clock(event.time), label_of(event), event.check or "", event.actor, message_of(event)
        groups[row].append(event.node)
    rows = [
        (time, hostlist.fold(filter(None, nodes)) or "(all)", *rest)
        for (time, *rest), nodes in groups.items()
    ]
    print_table(("TIME", "NODES", "EVENT", "CHECK", "BY", "WHAT"), rows)


def print_measurements(measured: Sequence[Measured]) -> None:
    rows = []
    for each in measured:
        figure = each.measurement
        where = clock(each.time), each.node or "(all)"
        rows.append((*where, figure.check, figure.name, number(figure.value), figure.unit, figure.device))
    print_table(("TIME", "NODE", "CHECK", "MEASUREMENT", "VALUE", "UNIT", "DEVICE"), rows)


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
