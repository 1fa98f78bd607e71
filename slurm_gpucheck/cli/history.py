"""`gpucheck history`."""

import time
from collections import defaultdict
from collections.abc import Sequence

import click

from slurm_gpucheck.cli.output import json_option, notice, print_json, print_table
from slurm_gpucheck.cli.settings import connect, load_config
from slurm_gpucheck.cli.times import Moment
from slurm_gpucheck.history.model import Event, Kind, Measured
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.model.results import SCHEMA
from slurm_gpucheck.model.text import clock, number
from slurm_gpucheck.system import hostlist

_SUSPECT_SECONDS = 30 * 86400


@click.command()
@click.argument("hosts", nargs=-1)
@click.option("--node", "--nodes", "-w", "nodes", multiple=True, metavar="LIST", help="The same as HOSTS.")
@click.option("--serial", help="Only this GPU's events, on any node.")
@click.option("--check", help="Only this check's.")
@click.option("--job", metavar="ID", help="Only what arose during this job.")
@click.option("--since", type=Moment(), help="A time such as 2030-01-31, or a span such as 7d.")
@click.option("--until", type=Moment(), help="Likewise.")
@click.option(
    "--limit", type=click.IntRange(0), default=200, show_default=True, help="The newest so many; 0 for all."
)
@click.option("--measurements", is_flag=True, help="Show test figures, and not events.")
@click.option(
    "--suspects", is_flag=True, help="Rank nodes by drains, Xids and shared failed jobs; 30 days by default."
)
@json_option
def history(
    hosts: tuple[str, ...], nodes: tuple[str, ...], serial: str | None, check: str | None, job: str | None,
    since: float | None, until: float | None, limit: int, measurements: bool, suspects: bool, as_json: bool,
) -> None:  # fmt: skip
    """List what happened to HOSTS, or to all nodes, oldest first."""
    reader, names, check = HistoryReader(), hostlist.expand(",".join(hosts + nodes)), check and check.lower()
    if not reader.exists:
        notice(f"there is no history at {reader.path}: it is kept on the sweeper's host")
    if suspects:
        _suspects(reader, names, since or time.time() - _SUSPECT_SECONDS, limit, as_json)
        return
    events = (
        []
        if measurements
        else reader.events(
            nodes=names, serial=serial, check=check, job=job, since=since, until=until, limit=limit
        )
    )
    if serial and measurements:
        raise click.UsageError("figures are kept by node and slot, not by serial")
    figures = (
        []
        if serial or job
        else reader.measurements(nodes=names, check=check, since=since, until=until, limit=limit)
    )
    if as_json:
        rows = [
            {"time": m.time, "node": m.node or None, "run": m.run, **m.measurement._asdict()} for m in figures
        ]
        print_json({"schema": SCHEMA, "events": [event.to_json() for event in events], "measurements": rows})
    elif measurements:
        lines = (
            (clock(at), node or "(all)", m.check, m.name, number(m.value), m.unit, m.device)
            for at, node, m, _ in figures
        )
        print_table(("TIME", "NODE", "CHECK", "MEASUREMENT", "VALUE", "UNIT", "DEVICE"), lines)
    else:
        print_events(events, with_node=True)


def _suspects(reader: HistoryReader, names: Sequence[str], since: float, limit: int, as_json: bool) -> None:
    from slurm_gpucheck.review import suspects

    try:
        jobs = suspects.failed_jobs(connect(load_config()), since)
    except SlurmError as error:
        jobs = []
        notice(f"without failed jobs: {error}")
    ranked = [s for s in suspects.rank(reader, jobs, since) if not names or s.node in names][: limit or None]
    if as_json:
        print_json({"schema": SCHEMA, "suspects": [suspect._asdict() for suspect in ranked]})
    else:
        print_table(("NODE", "SCORE", "DRAINS", "XIDS", "FAILED JOBS"), ranked)


def print_events(events: Sequence[Event], with_node: bool) -> None:
    """The same event on several nodes is one row."""
    groups = defaultdict(list)
    for e in events:
        groups[
            clock(e.time), e.status if e.kind is Kind.FINDING else e.kind, e.check, e.actor, e.message
        ].append(e.node)
    rows = (
        (at, *[hostlist.fold(filter(None, nodes)) or "(all)"] * with_node, *rest)
        for (at, *rest), nodes in groups.items()
    )
    print_table(("TIME", *["NODES"] * with_node, "EVENT", "CHECK", "BY", "WHAT"), rows)


def print_measurements(measured: Sequence[Measured]) -> None:
    """One node's, each over its devices."""
    groups = defaultdict(list)
    for each in measured:
        groups[each.measurement.check, each.measurement.name, each.measurement.unit].append(each)
    rows = []
    for (check, name, unit), own in groups.items():
        least, most = (pick(own, key=lambda each: each.measurement.value).measurement for pick in (min, max))
        spread = f"{number(least.value)} ({least.device}) to " * (least.value != most.value)
        rows.append((check, name, spread + number(most.value), unit, clock(own[-1].time)))
    print_table(("CHECK", "MEASUREMENT", "VALUE", "UNIT", "TIME"), rows)
