"""Taking the inventories of many nodes through Slurm."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.scan import ScanSettings
from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.remote.task import Answer
from slurm_gpucheck.review.inventory import Inventory, TakeInventory
from slurm_gpucheck.scan import allocation
from slurm_gpucheck.slurm import job_start
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import JobRequest, Node
from slurm_gpucheck.system import hostlist

_TASK_SECONDS = 120.0
_JOB_MINUTES = 5
_JOB_WAIT_SECONDS = 30.0
_NODES_PER_JOB = 32  # one node that has just become busy keeps only so many from being read
_JOBS_AT_ONCE = 16


def collect(config: Config, slurm: Slurm, hosts: str, partition: str) -> dict[str, Answer[Inventory]]:
    """Root needs no allocation, so it reads busy and drained nodes too."""
    if os.geteuid() != 0 or "SLURM_JOB_ID" in os.environ:
        choice = allocation.choose(slurm, hosts, partition, only_available=False)
        with allocation.allocated(slurm, choice, config.section(ScanSettings).wait_seconds) as job_id:
            return Steps(config, job_id).each(choice.nodes, TakeInventory(), _TASK_SECONDS)

    nodes = _chosen(slurm, hosts, partition)
    answers: dict[str, Answer[Inventory]] = {
        node.name: Answer(problem="it is down, or does not answer") for node in nodes
    }
    answers |= Steps(config).each(
        [node.name for node in nodes if node.answers], TakeInventory(), _TASK_SECONDS
    )

    # Under ConstrainDevices=yes only a job sees the GPUs.
    partial = {
        name: answer.value for name, answer in answers.items() if answer.value and answer.value.gpus_hidden
    }
    free = [node for node in slurm.nodes(list(partial)) if _is_free(node)]
    from_jobs: dict[str, Answer[Inventory]] = {}
    with ThreadPoolExecutor(_JOBS_AT_ONCE) as pool:
        for some in pool.map(lambda batch: _in_a_job(config, slurm, batch), _batches(free)):
            from_jobs |= some
    no_job: Answer[Inventory] = Answer(problem="the node is not free for a job with GPUs")
    for name, inventory in partial.items():
        again = from_jobs.get(name, no_job)
        if again.value:
            answers[name] = again
        else:
            finding = Finding("configcheck", Status.UNKNOWN, f"only a job can read its GPUs: {again.problem}")
            answers[name] = Answer(inventory._replace(findings=(*inventory.findings, finding)))
    return answers


def _chosen(slurm: Slurm, hosts: str, partition: str) -> list[Node]:
    names = hostlist.expand(hosts)
    nodes = [node for node in slurm.nodes(names or None) if not partition or partition in node.partitions]
    missing = set(names) - {node.name for node in nodes}
    if missing or not nodes:
        where = f"in partition {partition!r:.60}" if partition else ""
        raise GpucheckError(" ".join(filter(None, ["Slurm has no node", hostlist.fold(missing), where])))
    return sorted(nodes, key=lambda node: hostlist.natural_order(node.name))


def _is_free(node: Node) -> bool:
    """An epilog is worth waiting for."""
    return node.gpus > 0 and node._replace(states=node.states - {"completing"}).available


def _batches(nodes: Sequence[Node]) -> Iterator[list[Node]]:
    """Nodes that one job can hold."""
    alike = defaultdict(list)
    for node in nodes:
        alike[node.partitions, node.gpus].append(node)
    for members in alike.values():
        for first in range(0, len(members), _NODES_PER_JOB):
            yield members[first : first + _NODES_PER_JOB]


def _in_a_job(config: Config, slurm: Slurm, nodes: Sequence[Node]) -> dict[str, Answer[Inventory]]:
    request = JobRequest.for_nodes("gpucheck-configcheck", nodes, _JOB_MINUTES)
    try:
        with job_start.allocation(slurm, request, _JOB_WAIT_SECONDS) as started:
            return Steps(config, started.job_id).each(request.nodes, TakeInventory(), _TASK_SECONDS)
    except SlurmError as error:
        return dict.fromkeys(request.nodes, Answer(problem=str(error)))
