"""`gpucheck history`."""

import click

from slurm_gpucheck import api
from slurm_gpucheck.api.history import NO_FIGURES_BY_SERIAL
from slurm_gpucheck.cli import history_export
from slurm_gpucheck.cli.events import print_events, print_measurements
from slurm_gpucheck.cli.output import json_option, notices, print_json, print_table
from slurm_gpucheck.cli.times import Moment
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.review.suspects import Suspect


@click.command()
@click.argument("hosts", nargs=-1)
@click.option("--node", "--nodes", "-w", "nodes", multiple=True, metavar="LIST", help="The same as HOSTS.")
@click.option("--serial", help="Only this GPU's events, on any node. A UUID will do too.")
@click.option("--check", help="Only this check's events or figures.")
@click.option("--job", metavar="ID", help="Only what arose during this job.")
@click.option("--since", type=Moment(), help="A time such as 2030-01-31, or a span back such as 7d.")
@click.option("--until", type=Moment(), help="The end of the period, given as for --since.")
@click.option(
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    default=200,
    show_default=True,
    help="Show the newest N; 0 for all.",
)
@click.option("--measurements", is_flag=True, help="Show test figures, and not events.")
@click.option(
    "--suspects", is_flag=True, help="Rank nodes by drains, Xids and failed jobs; 30 days by default."
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def history(
    hosts: tuple[str, ...],
    nodes: tuple[str, ...],
    serial: str | None,
    check: str | None,
    job: str | None,
    since: float | None,
    until: float | None,
    limit: int,
    measurements: bool,
    suspects: bool,
    as_csv: bool,
    as_json: bool,
) -> None:
    """List what happened to nodes, oldest first.

    HOSTS are host lists, and by default all nodes.
    """
    if as_csv and as_json:
        raise click.UsageError("give either --csv or --json")
    host_list = ",".join(hosts + nodes)
    if suspects:
        ranking = api.suspects(host_list, since=since, limit=limit)
        notices(ranking.not_known)
        if as_json:
            print_json(ranking.to_json())
        elif as_csv:
            history_export.print_csv(Suspect._fields, ranking.suspects)
        else:
            print_table(("NODE", "SCORE", "DRAINS", "XIDS", "FAILED JOBS", "CULPRIT IN"), ranking.suspects)
        return

    if serial and measurements:
        raise GpucheckError(NO_FIGURES_BY_SERIAL)
    found = api.stream_history(
        host_list, serial=serial, check=check, job=job, since=since, until=until, limit=limit
    )
    notices(found.not_known)
    if as_json:
        history_export.print_as_json(found._replace(events=iter(())) if measurements else found)
    elif measurements and as_csv:
        history_export.print_measurements_as_csv(found.measurements)
    elif measurements:
        print_measurements(found.measurements)
    elif as_csv:
        history_export.print_events_as_csv(found.events)
    else:
        print_events(found.events)
