"""`gpucheck scan`."""

from pathlib import Path
from typing import Any

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.deep_options import api_arguments, deep_options, running
from slurm_gpucheck.cli.output import finish, json_option, notice, notices, print_json


@click.command()
@click.option("--nodes", "-w", default="", metavar="LIST", help="A host list. By default, this allocation's.")
@click.option("--partition", "-p", default="", help="Test in this partition: without --nodes, all of it.")
@deep_options
@click.option(
    "--sweep",
    is_flag=False,
    flag_value="all",
    metavar="[N,N]",
    help="Run on 1 to all nodes, or on these counts.",
)
@click.option("--drain", is_flag=True, help="Drain the nodes that fail. By default, none is drained.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and run nothing.")
@click.option("--only-available", is_flag=True, help="Skip nodes that are busy or out of service.")
@click.option("--results", type=Path, help="Where to save the run. By default, under ./gpucheck-results.")
@click.option("--replay", type=Path, metavar="RESULTS", help="Repeat a saved run. Other options override it.")
@click.option("--baseline", type=Path, help="Compare the run with this baseline. A miss exits 2.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 99),
    metavar="PERCENT",
    help="How far a figure may fall short of the baseline.",
)
@click.option(
    "--inject", multiple=True, metavar="FAULT:NODE", help="Plant `slow` or `corrupt`, to prove the alarms."
)
@json_option
def scan(
    drain: bool,
    dry_run: bool,
    results: Path | None,
    baseline: Path | None,
    tolerance: float | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run deep checks across nodes, and name the bad ones.

    By default: fast, memory, compute, bandwidth, rails, net, rdma and nccl, each where it applies.
    """
    from slurm_gpucheck.cli import scan_output
    from slurm_gpucheck.system.hostlist import fold

    plan = api.scan_plan(**api_arguments(options))
    if plan.choice.left_out:
        notice(f"skipping {fold(plan.choice.left_out)}: not available")
    if dry_run:
        if as_json:
            print_json(plan.to_json())
        else:
            scan_output.print_plan(plan)
        return
    with running(log=True) as progress:
        result = api.scan(
            plan, drain=drain, results=results, baseline=baseline, tolerance=tolerance, progress=progress
        )
    notices(result.notices)
    if as_json:
        print_json(result.to_json())
    else:
        scan_output.print_result(result)
    finish(result.status)
