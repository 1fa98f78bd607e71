"""`gpucheck stats`."""

import click

from slurm_gpucheck import api
from slurm_gpucheck.api.stats import StatsResult
from slurm_gpucheck.cli.output import json_option, notices, print_json, print_paragraph, print_table
from slurm_gpucheck.cli.times import Moment
from slurm_gpucheck.model.text import clock, number, percent
from slurm_gpucheck.review.stats.figures import Figures


@click.command()
@click.argument("nodes", default="")
@click.option("--since", type=Moment(), help="The start of the period. By default, that of the history.")
@click.option("--until", type=Moment(), help="Its end. By default, now.")
@click.option("--by", multiple=True, metavar="UNIT", help="day, week or month; partition, rack or node.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def stats(
    nodes: str, since: float | None, until: float | None, by: tuple[str, ...], as_csv: bool, as_json: bool
) -> None:
    """Show availability, MTBF, MTTR, lost GPU-hours and causes.

    NODES is a host list, and by default all nodes.
    """
    if as_csv and as_json:
        raise click.UsageError("give either --csv or --json")
    result = api.stats(nodes, since=since, until=until, by=by)
    if as_json:
        print_json(result.to_json())
    elif as_csv:
        notices(result.not_known)
        click.echo(result.to_csv(), nl=False)
    else:
        _print_total(result.total)
        _print_tables(result)
        for text in result.not_known:
            print_paragraph(text, "Not known: ")


def _print_total(total: Figures) -> None:
    print_paragraph(f"{total.nodes:,} nodes, from {clock(total.since)} to {clock(total.until)}")
    availability = percent(total.availability)
    if percent(total.availability_without_planned) != availability:
        availability += f", or {percent(total.availability_without_planned)} without planned work"
    mtbf, mttr = "no incident began", "no incident ended"
    if total.mtbf_hours is not None:
        mtbf = f"{_hours(total.mtbf_hours)} h for one node, {_hours(total.fleet_mtbf_hours)} h for all"
    if repairs := total.repairs:
        mttr = (
            f"{_hours(repairs.mean)} h; median {_hours(repairs.median)} h, "
            f"90% within {_hours(repairs.p90)} h, longest {_hours(repairs.longest)} h"
        )
    lines = {
        "Availability": availability,
        "Incidents": f"{total.incidents:,} began, {total.still_out:,} open at the end",
        "MTBF": mtbf,
        "MTTR": mttr,
        "GPU-hours lost": _hours(total.gpu_hours_lost),
    }
    for label, text in lines.items():
        print_paragraph(text, f"{label:<16}")


def _print_tables(result: StatsResult) -> None:
    if result.total.causes:
        click.echo()
        causes = [
            (cause.name, "planned" if cause.planned else cause.incidents, _hours(cause.gpu_hours_lost))
            for cause in result.total.causes
        ]
        print_table(("CAUSE", "INCIDENTS", "GPU-HOURS"), causes)
    if result.rows:
        click.echo()
        headings = (*map(str.upper, result.by), "AVAILABLE", "INCIDENTS", "MTBF h", "MTTR h", "GPU-HOURS")
        rows = []
        for labels, figures in result.rows:
            hours = map(_hours, (figures.mtbf_hours, figures.mttr_hours, figures.gpu_hours_lost))
            rows.append((*labels.values(), percent(figures.availability), figures.incidents, *hours))
        print_table(headings, rows)


def _hours(value: float | None) -> str:
    return "-" if value is None else number(round(value, 3))
