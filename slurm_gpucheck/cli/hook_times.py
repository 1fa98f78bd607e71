"""`gpucheck hook-times`."""

from collections import defaultdict

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import finish, json_option, print_json, print_paragraph, print_table
from slurm_gpucheck.cli.times import Moment
from slurm_gpucheck.system.hostlist import fold


@click.command("hook-times")
@click.argument("nodes", nargs=-1)
@click.option("--since", type=Moment(), help="A time such as 2030-01-31T08:00, or a span such as 4h.")
@json_option
def hook_times(nodes: tuple[str, ...], since: float | None, as_json: bool) -> None:
    """Show how long the hooks have taken.

    NODES are host lists, and by default all nodes.
    """
    times = api.hook_times(nodes, since=since or 0.0)
    if as_json:
        print_json(times.to_json())
        finish(times.status)
    rows = []
    for each in times.phases:
        figures = (f"{seconds:.2f} s" for seconds in (each.p50_seconds, each.p99_seconds, each.max_seconds))
        rows.append((each.phase, f"{each.runs:,}", *figures, each.slowest_node))
    if rows:
        print_table(("HOOK", "RUNS", "P50", "P99", "LONGEST", "ON"), rows)
    nodes_by_cause = defaultdict(list)
    for node, cause in times.not_known.items():
        nodes_by_cause[cause].append(node)
    for cause, names in nodes_by_cause.items():
        print_paragraph(f"{fold(names)}: {cause}", "Not known: ")
    finish(times.status)
