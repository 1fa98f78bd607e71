"""`gpucheck scan`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from slurm_gpucheck.cli.deep_options import deep_options, overrides, running
from slurm_gpucheck.cli.output import finish, json_option, notice, print_json
from slurm_gpucheck.cli.settings import connect, load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Report, Status
from slurm_gpucheck.system import hostlist

if TYPE_CHECKING:
    from slurm_gpucheck.scan.engine import Outcome
    from slurm_gpucheck.scan.request import Request
    from slurm_gpucheck.slurm.commands import CommandSlurm

DEFAULT_CHECKS = "fast,memory,compute,bandwidth,nccl,net,rdma,rails"


@click.command()
@click.option("--nodes", "-w", default="", metavar="LIST", help="A host list. By default, this allocation's.")
@click.option("--partition", "-p", default="", help="The partition to allocate in; alone, all its nodes.")
@deep_options
@click.option(
    "--sweep",
    is_flag=False,
    flag_value="all",
    metavar="[N,N]",
    help="Run on 1 to all nodes, or on these counts.",
)
@click.option("--drain", is_flag=True, help="Drain the nodes that fail. Nothing else does.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and run nothing.")
@click.option("--only-available", is_flag=True, help="Skip nodes that are busy or out of service.")
@click.option("--results", type=Path, help="Where to save the run. By default, under ./gpucheck-results.")
@click.option("--replay", type=Path, metavar="RESULTS", help="Repeat a saved run. Other options override it.")
@click.option("--baseline", type=Path, help="Compare the run with this baseline. A miss exits 2.")
@click.option("--tolerance", type=click.FloatRange(0, 99), metavar="PERCENT", help="For --baseline.")
@click.option(
    "--inject", multiple=True, metavar="FAULT:NODE", help="Plant `slow` or `corrupt`, to prove the alarms."
)
@json_option
def scan(
    nodes: str, partition: str, drain: bool, dry_run: bool, only_available: bool, results: Path | None,
    replay: Path | None, baseline: Path | None, tolerance: float | None, as_json: bool, **options: Any,
) -> None:  # fmt: skip
    """Run deep checks across nodes, and name the bad ones.

    By default: fast, memory, compute, bandwidth, nccl, net, rdma and rails, each where it applies.
    """
    from slurm_gpucheck.baseline import file as baseline_file
    from slurm_gpucheck.baseline.compare import compare
    from slurm_gpucheck.cli import scan_output
    from slurm_gpucheck.config.scan import ScanSettings
    from slurm_gpucheck.remote.steps import Steps
    from slurm_gpucheck.scan import allocation, engine, folder
    from slurm_gpucheck.scan.session import Setting

    config, saved = load_config(), None
    expected = baseline_file.load(str(baseline)) if baseline else None
    if replay:
        saved, saved_nodes, saved_partition = folder.load_parameters(replay)
        nodes, partition = (nodes, partition) if nodes or partition else (saved_nodes, saved_partition)
    slurm = connect(config)
    choice = allocation.choose(slurm, nodes, partition, only_available)
    request = _request(config, saved, choice.nodes, options)
    if drain and request.faults:
        raise click.UsageError("--inject plants a fault that is not real, so it does not go with --drain")
    if request.counts:
        choice = choice._replace(nodes=choice.nodes[: request.counts[-1]])
    if choice.left_out:
        notice(f"skipping {hostlist.fold(choice.left_out)}: not available")
    switches = allocation.switches_by_node(slurm)
    if dry_run:
        scan_output.print_plan(request, choice, switches, as_json)
        return
    place = folder.create(results)
    with running(log=True) as progress:
        progress(f"{', '.join(request.checks)} on {hostlist.fold(choice.nodes)}")
        with allocation.allocated(slurm, choice, request.settings(ScanSettings).wait_seconds) as job_id:
            steps = Steps(config, job_id)
            setting = Setting(config, steps, switches, whole_node=not choice.job_id, progress=progress)
            outcome = engine.run(setting, request, choice.nodes)
            drained = _drain(slurm, outcome.reports) if drain else []  # before a waiting job gets the node
    verdict = compare(expected, outcome.samples, tolerance) if expected else None
    if verdict:
        outcome = outcome._replace(shared=[*outcome.shared, *verdict.findings(str(baseline))])
    _keep(place, request, choice.nodes, choice.partition, outcome)
    if as_json:
        print_json(folder.document(outcome, place) | {"drained": drained, "skipped": choice.left_out})
    else:
        scan_output.print_outcome(outcome, drained, place)
    finish(outcome.status)


def _request(config: Config, saved: "Request | None", nodes: list[str], options: dict[str, Any]) -> "Request":
    from slurm_gpucheck.scan.request import Request, check_names, overridden, planted, tables_of

    request = saved or Request(check_names([DEFAULT_CHECKS]), tables=tables_of(config))
    if options["checks"]:
        request = request._replace(checks=(named := check_names(options["checks"])), insist=named)
    if (sweep := options["sweep"]) is not None:
        words = [str(count + 1) for count in range(len(nodes))] if sweep == "all" else sweep.split(",")
        if not all(word.strip().isdecimal() and int(word) for word in words):
            raise click.UsageError(f"--sweep takes node counts, such as 1,2,4, not {sweep!r:.40}")
        request = request._replace(counts=tuple(sorted(set(map(int, words)))))
    if request.counts and request.counts[-1] > len(nodes):
        raise GpucheckError(
            f"the sweep goes up to {request.counts[-1]} nodes, and there are {len(nodes)}: give --sweep"
        )
    return request._replace(
        **{key: options[key] for key in ("level", "duration", "iterations") if options[key]},
        tables=overridden(request.tables, overrides(options)),
        faults=planted(options["inject"], request.checks, nodes) or request.faults,
    )


def _drain(slurm: "CommandSlurm", reports: list[Report]) -> list[str]:
    drained = []
    for report in (report for report in reports if report.status is Status.FAIL):
        try:
            if (node := slurm.node(report.node)).out_of_service:
                notice(f"{node.name} is already out of service, and its reason stays: {node.reason}")
            else:
                slurm.drain([node.name], report.reason)
                drained.append(node.name)
        except GpucheckError as error:
            notice(f"{report.node} was not drained: {error}")
    return drained


def _keep(place: Path, request: "Request", nodes: list[str], partition: str, outcome: "Outcome") -> None:
    """The verdict is printed even if it cannot be stored. A planted fault is no part of a node's history."""
    from slurm_gpucheck.history.store import History
    from slurm_gpucheck.scan import folder

    try:
        folder.save(place, request, nodes, partition, outcome)
    except GpucheckError as error:
        notice(str(error))
    try:
        if not request.faults:
            totals = [
                sample.measurement
                for sample in outcome.samples
                if sample.node is None and sample.nodes == len(nodes)
            ]
            History().add_run(
                time.time(), request.checks, outcome.reports, str(place), outcome.shared, totals
            )
    except GpucheckError as error:
        notice(f"this run is not in the history: {error}")
