"""The nodes of a scan: those of the job that it runs in, or an allocation that it makes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.slurm import job_start
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import JobRequest, Node, shared_partitions
from slurm_gpucheck.system import hostlist


class Choice(NamedTuple):
    nodes: list[str]
    partition: str = ""  # or several, with commas
    job_id: str | None = None  # of the allocation that we are in
    left_out: dict[str, str] = {}  # each node with its state
    gpus_per_node: int = 0


def choose(slurm: Slurm, hosts: str, partition: str, only_available: bool) -> Choice:
    named = hostlist.expand(hosts)
    job_id = os.environ.get("SLURM_JOB_ID")
    if job_id:
        held = hostlist.expand(os.environ.get("SLURM_JOB_NODELIST", ""))
        if held and set(named) <= set(held):
            return Choice(named or held, os.environ.get("SLURM_JOB_PARTITION", ""), job_id)
    if not named and not partition:
        raise GpucheckError("this is no allocation: give --nodes or --partition")

    nodes, left_out = [], {}
    for node in _wanted_nodes(slurm, named, partition):
        usable = node.available if only_available else _can_run_a_job(node)
        if usable:
            nodes.append(node)
        else:
            left_out[node.name] = "+".join(sorted(node.states))
    if left_out and named and not only_available:
        raise GpucheckError(
            f"{hostlist.fold(left_out)} cannot run a job ({min(left_out.values())}): --only-available "
            "skips such nodes, and `gpucheck release` has the sweeper test a drained one"
        )
    if not nodes:
        raise GpucheckError("none of those nodes is available")
    partition = partition or ",".join(shared_partitions(nodes))
    if not partition:
        raise GpucheckError("no partition that is up has all of those nodes: scan each partition by itself")
    return Choice([node.name for node in nodes], partition, None, left_out, min(node.gpus for node in nodes))


def _wanted_nodes(slurm: Slurm, named: Sequence[str], partition: str) -> list[Node]:
    """The named nodes, or else all of the partition."""
    known = {node.name: node for node in slurm.nodes()}
    unknown = [name for name in named if name not in known]
    if unknown:
        raise GpucheckError(f"Slurm has no node {hostlist.fold(unknown)}")
    members = {name for name, node in known.items() if partition in node.partitions}
    if partition and not members:
        raise GpucheckError(f"no partition {partition!r:.60} is up")
    if partition and set(named) - members:
        raise GpucheckError(f"partition {partition!r:.60} lacks {hostlist.fold(set(named) - members)}")
    return [known[name] for name in named or sorted(members, key=hostlist.natural_order)]


def _can_run_a_job(node: Node) -> bool:
    return not node.out_of_service and "not_responding" not in node.states


@contextmanager
def allocated(slurm: Slurm, choice: Choice, wait_seconds: float, minutes: int = 15) -> Iterator[str]:
    """Gives the id of a running job on the chosen nodes. A site's limit can shorten `minutes`."""
    if choice.job_id:
        yield choice.job_id
        return
    request = JobRequest(
        name="gpucheck-scan",
        nodes=tuple(choice.nodes),
        partitions=tuple(choice.partition.split(",")),
        minutes=minutes,
        gpus_per_node=choice.gpus_per_node,
    )
    with ExitStack() as stack:
        try:
            started = stack.enter_context(job_start.allocation(slurm, request, wait_seconds))
        except job_start.JobStillPending as error:
            raise SlurmError(f"no allocation: {error}; --only-available skips busy nodes") from None
        yield started.job_id


def switches_by_node(slurm: Slurm, partition: str = "") -> dict[str, str]:
    """Each node's leaf switch or block, in the topology of the first of some partitions."""
    switches = slurm.switches(partition.partition(",")[0])
    return {node: switch for switch, hosts in switches.items() for node in hostlist.expand(hosts)}
