"""The deep checks, across nodes."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.baseline import file as baseline_file
from slurm_gpucheck.baseline.compare import compare
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.scan import ScanSettings
from slurm_gpucheck.deep import registry
from slurm_gpucheck.deep.cluster import planner
from slurm_gpucheck.deep.context import RunContext, no_progress
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.deep.result import not_run
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA, Report, Status
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.scan import allocation, choices, engine, folder
from slurm_gpucheck.scan.draining import Drains, drain_failed
from slurm_gpucheck.scan.outcome import Outcome
from slurm_gpucheck.slurm import racks
from slurm_gpucheck.system import hostlist

PathLike = str | os.PathLike[str]
_TIME_MARGIN = 3  # many suspects take more rounds than the engine allows for, and the job ends with the scan


class ScanPlan(NamedTuple):
    request: Request
    choice: allocation.Choice  # the nodes, and those that are left out
    switches: Mapping[str, str]  # by node
    checks_in_pairs: tuple[str, ...]
    racks: Mapping[str, str] = {}  # by node

    @property
    def rounds(self) -> list[list[planner.Pair]]:
        """The first rounds of each check in pairs. Later ones depend on their results."""
        if not self.checks_in_pairs:
            return []
        return planner.screening(planner.Candidates(self.choice.nodes, self.switches))

    def to_json(self) -> dict[str, Any]:
        where = {"nodes": hostlist.fold(self.choice.nodes), "partition": self.choice.partition}
        plan = where | {"rounds": self.rounds} | self.request.to_json()
        return {"schema": SCHEMA, "status": Status.SKIP.value, "nodes": [], "plan": plan}


class ScanResult(NamedTuple):
    outcome: Outcome
    folder: Path  # where the run is saved
    drains: Drains
    skipped: Mapping[str, str]  # the nodes that were left out, each with its state
    notices: list[str]  # what could not be saved

    @property
    def status(self) -> Status:
        return self.outcome.status

    @property
    def reports(self) -> list[Report]:
        return self.outcome.reports

    @property
    def not_run(self) -> list[str]:
        """The checks that applied to no node, or whose tools are not installed."""
        return not_run(*self.reports)

    def to_json(self) -> dict[str, Any]:
        return folder.document(self.outcome, self.folder) | {
            "drained": self.drains.drained,
            "held_back": self.drains.held_back,
            "not_drained": self.drains.not_drained,
            "skipped": self.skipped,
            "not_run": self.not_run,
        }


def scan_plan(
    *,
    nodes: str = "",
    partition: str = "",
    checks: Sequence[str] = (),
    level: str | None = None,
    duration: float | None = None,
    iterations: int | None = None,
    sweep: str | Sequence[int] | None = None,
    only_available: bool = False,
    replay: PathLike | None = None,
    inject: Sequence[str] = (),
    path: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    config: Config | None = None,
) -> ScanPlan:
    """Chooses the nodes and the checks of a scan, and runs nothing.

    `nodes` is a host list; by default, the nodes of this allocation. `sweep` is `all`, or node counts.
    `replay` is a saved run, which the other arguments override. `inject` plants faults, each as `FAULT:NODE`.
    `path` is the folder for storage and ingest. `settings` overrides keys such as `storage.depth`.
    """
    config = config or load_config()
    request = choices.default_request(config)
    if replay:
        saved = folder.load_parameters(Path(replay))
        request = saved.request
        if not nodes and not partition:
            nodes, partition = saved.nodes, saved.partition
    overrides = {"storage.path": os.path.abspath(path) if path else None, **(settings or {})}
    request = choices.changed(config, request, checks, level, duration, iterations, overrides)
    slurm = connect(config)
    choice = allocation.choose(slurm, nodes, partition, only_available)
    if sweep is not None:
        request = request._replace(counts=choices.node_counts(sweep, len(choice.nodes)))
    if request.counts:
        most, available = request.counts[-1], len(choice.nodes)
        if most > available:
            raise GpucheckError(f"the sweep goes up to {most} nodes, and there are {available}: give --sweep")
        choice = choice._replace(nodes=choice.nodes[:most])
    if inject:
        faults = choices.planted(config, choices.as_list(inject), request.checks, choice.nodes)
        request = request._replace(faults=faults)
    known = registry.all_deep_checks(config)
    in_pairs = tuple(name for name in request.checks if known[name].scope is registry.Scope.PAIRS)
    switches = allocation.switches_by_node(slurm, choice.partition)
    return ScanPlan(request, choice, switches, in_pairs, racks.by_node(config, slurm))


def scan(
    plan: ScanPlan | None = None,
    *,
    drain: bool = False,
    results: PathLike | None = None,
    baseline: PathLike | None = None,
    tolerance: float | None = None,
    progress: Callable[[str], None] = no_progress,
    config: Config | None = None,
    **planning: Any,
) -> ScanResult:
    """Runs deep checks across nodes, in this allocation or in a new one, and saves the results.

    Give it a plan, or the arguments of `scan_plan`. Only `drain` drains the nodes that fail.
    `baseline` is a file to compare the run with, within `tolerance` percent.
    """
    if plan and planning:
        raise GpucheckError(f"give a plan or {min(planning)}, not both")
    config = config or load_config()
    plan = plan or scan_plan(config=config, **planning)
    request, choice = plan.request, plan.choice
    if drain and request.faults:
        raise GpucheckError("--inject plants a fault that is not real, so it does not go with --drain")
    expected = baseline_file.load(os.fspath(baseline)) if baseline else None
    place, slurm = folder.create(Path(results) if results else None), connect(config)
    progress(f"{', '.join(request.checks)} on {hostlist.fold(choice.nodes)}")
    minutes = math.ceil(_TIME_MARGIN * engine.longest_seconds(config, request) / 60)
    with allocation.allocated(slurm, choice, request.settings(ScanSettings).wait_seconds, minutes) as job_id:
        steps = Steps(config, job_id)
        context = RunContext(
            config,
            steps,
            plan.switches,
            whole_node=not choice.job_id,
            progress=progress,
            may_drain=drain,
            racks=plan.racks,
        )
        outcome = engine.run(context, request, choice.nodes)
        # Within the allocation, before a waiting job gets a faulty node.
        drains = drain_failed(config, slurm, outcome.reports) if drain else Drains([], {}, {})
    if expected:
        findings = compare(expected, outcome.samples, tolerance).findings(str(baseline))
        outcome = outcome._replace(shared=[*outcome.shared, *findings])
    return ScanResult(outcome, place, drains, choice.left_out, _keep(place, plan, outcome))


def _keep(place: Path, plan: ScanPlan, outcome: Outcome) -> list[str]:
    """Returns what went wrong, as the verdict stands even if it cannot be stored."""
    request, nodes, problems = plan.request, plan.choice.nodes, []
    try:
        folder.save(place, request, nodes, plan.choice.partition, outcome)
    except GpucheckError as error:
        problems.append(str(error))
    if request.faults:  # a planted fault is no part of a node's history
        return problems
    totals = [s.measurement for s in outcome.samples if s.node is None and s.nodes == len(nodes)]
    try:
        History().add_run(time.time(), request.checks, outcome.reports, str(place), outcome.shared, totals)
    except GpucheckError as error:
        problems.append(f"this run is not in the history: {error}")
    return problems
