"""`gpucheck history`."""

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.events import print_events, print_measurements
from slurm_gpucheck.cli.output import json_option, notices, print_json, print_table
from slurm_gpucheck.cli.times import Moment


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
    "--suspects", is_flag=True, help="Rank nodes by drains, Xids and failed jobs; 30 days by default."
)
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
    as_json: bool,
) -> None:
    """List what happened to HOSTS, or to all nodes, oldest first."""
    host_list = ",".join(hosts + nodes)
    if suspects:
        ranking = api.suspects(host_list, since=since, limit=limit)
        notices(ranking.not_known)
        if as_json:
            print_json(ranking.to_json())
        else:
            print_table(("NODE", "SCORE", "DRAINS", "XIDS", "FAILED JOBS", "CULPRIT IN"), ranking.suspects)
        return

    found = api.history(
        host_list,
        serial=serial,
        check=check,
        job=job,
        since=since,
        until=until,
        limit=limit,
        events=not measurements,
        measurements=measurements or as_json,
    )
    notices(found.not_known)
    if as_json:
        print_json(found.to_json())
    elif measurements:
        print_measurements(found.measurements)
    else:
        print_events(found.events)
