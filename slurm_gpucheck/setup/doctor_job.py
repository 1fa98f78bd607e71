"""Does a test job start here, as the sweeper would submit it, and do its nodes answer?

`sbatch --test-only` passes under several limits that stop a real job, so this submits one.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.deep.registry import select
from slurm_gpucheck.deep.request import Request, tables_of
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.scan.engine import longest_seconds
from slurm_gpucheck.setup.diagnosis import Diagnosis, fault, good, skipped, warning
from slurm_gpucheck.setup.doctor_node import DiagnoseNode
from slurm_gpucheck.slurm import job_start
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.job_start import JobStart, JobStillPending
from slurm_gpucheck.slurm.limits import OWN_PARTITION, JobBlocked, Limit, Resource
from slurm_gpucheck.slurm.model import DOCTOR_RESERVATION, JobRequest, Node
from slurm_gpucheck.slurm.placement import Placement
from slurm_gpucheck.system.hostlist import fold, natural_order
from slurm_gpucheck.system.locations import node_name

CHECK = "test-job"
_JOB_NODES = 3  # a drained node and two partners
_MAX_KINDS = 8
_TASK_SECONDS = 60
_PENDING_SECONDS = 5.0  # enough for Slurm to give a pending job its reason
_SCRIPT = "#!/bin/sh\nexec sleep 300\n"


def diagnose_test_jobs(config: Config, slurm: Slurm, nodes: Sequence[Node]) -> Iterator[Diagnosis]:
    """One job for each kind of node. On a compute node, only for its own kind."""
    if any(reservation.name == DOCTOR_RESERVATION for reservation in slurm.reservations()):
        fix = f"scontrol delete reservationname={DOCTOR_RESERVATION}  # if none is running"
        yield skipped(CHECK, "another `gpucheck doctor` is running its test job", fix)
        return
    kinds = _kinds(nodes)
    for kind in kinds[:_MAX_KINDS]:
        yield from _Trial(config, slurm, kind).run()
    untried = [node.name for kind in kinds[_MAX_KINDS:] for node in kind]
    if untried:
        yield skipped(CHECK, f"no test job was tried on {fold(untried)}", "run doctor on one of those nodes")


def _kinds(nodes: Sequence[Node]) -> list[list[Node]]:
    """Groups the GPU nodes that have the same partitions and devices, the largest group first."""
    groups = defaultdict(list)
    for node in sorted(nodes, key=lambda node: (node.name != node_name(), natural_order(node.name))):
        groups[node.partitions, node.gres].append(node)
    kinds = sorted(groups.values(), key=len, reverse=True)
    own = [kind for kind in kinds if kind[0].name == node_name()]
    with_gpus = [kind for kind in kinds if kind[0].gpus]
    return own or with_gpus or kinds


class _Trial:
    """The test job on one kind of node."""

    def __init__(self, config: Config, slurm: Slurm, kind: Sequence[Node]) -> None:
        self.config, self.slurm, self.kind = config, slurm, kind
        self.settings = config.section(SweeperSettings)
        suite = Request(select(config, self.settings.checks), self.settings.level, tables=tables_of(config))
        self.minutes = max(self.settings.test_minutes, math.ceil(longest_seconds(config, suite) / 60))
        self.placement = Placement(slurm)
        self.hosts = fold(node.name for node in kind)

    def run(self) -> list[Diagnosis]:
        if not self.kind[0].partitions:
            message = f"no partition of {self.hosts} is up, so no test job can start there"
            return [warning(CHECK, message, OWN_PARTITION)]
        sizes = self.placement.job_sizes(self.kind[0])
        if sizes.fewest > len(self.kind) or (sizes.fewest > 1 and not self.settings.borrow):
            message = f"a job on {self.hosts} needs {sizes.fewest} nodes (MinNodes), so none is tested alone"
            return [fault(CHECK, message, OWN_PARTITION)]
        try:
            return self._try_nodes(sizes.fewest)
        except JobBlocked as blocked:
            message = (
                f"no node of {self.hosts} can return, as a limit stops the test job: {blocked.limit.cause}"
            )
            return [fault(CHECK, message, blocked.limit.cure)]
        except GpucheckError as error:
            fix = "see slurmctld's log, [slurm] job_options and [sweeper] start_seconds"
            return [fault(CHECK, f"the test job on {self.hosts} failed: {error}", fix)]

    def _try_nodes(self, fewest: int) -> list[Diagnosis]:
        idle = self._on_one_island([node for node in self.kind if node.available])
        if len(idle) < fewest:
            return [self._without_idle_nodes(fewest)]
        nodes = idle[: max(_JOB_NODES, fewest)]
        limit = None
        while True:
            try:
                return [*self._run_job(nodes), *self._size_warnings(len(nodes), fewest, limit)]
            except JobBlocked as blocked:
                if not blocked.fewer_nodes_may_help or len(nodes) == fewest:
                    raise
                nodes, limit = nodes[:-1], blocked.limit

    def _on_one_island(self, nodes: Sequence[Node]) -> list[Node]:
        """This machine's island if it is among them, else the largest."""
        islands = defaultdict(list)
        for node in nodes:
            islands[self.placement.island_of(node)].append(node)
        if nodes and nodes[0].name == node_name():
            return islands[self.placement.island_of(nodes[0])]
        return max(islands.values(), key=len, default=[])

    def _without_idle_nodes(self, fewest: int) -> Diagnosis:
        """A job that waits for drained nodes shows most limits. On busy ones it could preempt a user's."""
        drained = self._on_one_island([node for node in self.kind if node.idle and node.our_reason])
        if len(drained) >= fewest:
            with ExitStack() as cleanup, suppress(JobStillPending):
                self._submit(drained[:fewest], "", cleanup).wait(_PENDING_SECONDS)
        return self._busy()

    def _busy(self) -> Diagnosis:
        return skipped(
            CHECK, f"too few nodes of {self.hosts} are idle for a test job", "run doctor again later"
        )

    def _run_job(self, nodes: Sequence[Node]) -> list[Diagnosis]:
        names = [node.name for node in nodes]
        with ExitStack() as cleanup:
            # The reservation ends by itself, in case this process is killed.
            self.slurm.reserve(DOCTOR_RESERVATION, names, self.minutes + 5)
            cleanup.callback(self.slurm.delete_reservation, DOCTOR_RESERVATION)
            cleanup.callback(self._end_reserved_jobs)
            if not all(node.idle and not node.out_of_service for node in self.slurm.nodes(names)):
                return [self._busy()]
            job = self._submit(nodes, DOCTOR_RESERVATION, cleanup)
            job.wait(self.settings.start_seconds)
            return [self._verdict(job), *self._ask_nodes(job.job_id, names)]

    def _end_reserved_jobs(self) -> None:
        jobs = self.slurm.jobs_in_reservation(DOCTOR_RESERVATION)
        job_start.end_jobs(self.slurm, [job.id for job in jobs])

    def _submit(self, nodes: Sequence[Node], reservation: str, cleanup: ExitStack) -> JobStart:
        request = JobRequest.for_nodes("gpucheck", nodes, self.minutes, _SCRIPT, reservation)
        job = JobStart(self.slurm, request)
        job.submit()
        cleanup.callback(lambda: job_start.end_jobs(self.slurm, [job.job_id]))
        return job

    def _verdict(self, job: JobStart) -> Diagnosis:
        started = f"job {job.job_id} started on {fold(job.request.nodes)}"
        if job.request.minutes < self.settings.test_minutes:
            limit = next(limit for limit in reversed(job.limits_met) if limit.resource is Resource.TIME)
            message = f"{started}, but {limit.cause} leaves a test only {job.request.minutes} min"
            return warning(CHECK, message, limit.cure)
        if job.limits_met:
            return good(CHECK, f"{started}, once it was changed to fit {job.limits_met[-1].cause}")
        return good(CHECK, started)

    def _size_warnings(self, count: int, fewest: int, limit: Limit | None) -> Iterator[Diagnosis]:
        if limit and count == 1:
            message = f"{limit.cause} allows a test job only one node of {self.hosts}"
            yield warning(
                CHECK, f"{message}, so a node that owes a test of its links cannot return", limit.cure
            )
        if fewest > 1:
            message = f"a job on {self.hosts} needs {fewest} nodes (MinNodes)"
            yield warning(CHECK, f"{message}, so a drained node waits until others are idle", OWN_PARTITION)

    def _ask_nodes(self, job_id: str, names: Sequence[str]) -> list[Diagnosis]:
        """Each problem once, with the nodes that have it."""
        steps = Steps(self.config, job_id)
        nodes_with: dict[Diagnosis, list[str]] = defaultdict(list)
        for name, answer in steps.each(names, DiagnoseNode(), _TASK_SECONDS).items():
            if answer.upgrade:
                fix = "install the same release on both, then run `gpucheck install`"
                nodes_with[fault("version", answer.upgrade.message, fix)].append(name)
            elif answer.value is None:
                fix = '[sweeper] command = "/path/on/nodes/to/gpucheck"'
                nodes_with[fault("command", f"{steps.command} gave {answer.problem}", fix)].append(name)
            elif name != node_name():  # this machine's own problems are listed already
                for problem in answer.value:
                    nodes_with[problem].append(name)
        found = [d._replace(message=f"on {fold(nodes)}: {d.message}") for d, nodes in nodes_with.items()]
        return found or [good("nodes", f"gpucheck answers on {fold(names)}, and has what its tests need")]
