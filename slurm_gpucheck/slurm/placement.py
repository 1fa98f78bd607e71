"""Which nodes can share a job, how many, and which are close to each other."""

from collections.abc import Mapping
from functools import cache, cached_property
from typing import NamedTuple

from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import Node, Partition, Topology
from slurm_gpucheck.system.hostlist import expand


class JobSizes(NamedTuple):
    """How many nodes a job may have."""

    fewest: int = 1
    most: int | None = None


class Placement:
    """Asks Slurm on first use, once for each topology. A node counts in the first of its partitions."""

    def __init__(self, slurm: Slurm) -> None:
        self._slurm = slurm
        self._topology_named = cache(slurm.topology)
        self._switches: dict[str, dict[str, str]] = {}
        self._islands: dict[str, dict[str, str]] = {}

    def switch_of(self, node: Node) -> str:
        """Its leaf switch or block. Empty if Slurm has no topology."""
        partition = _first_partition(node)
        if partition not in self._switches:
            self._switches[partition] = _by_node(self._topology_of(partition).switches)
        return self._switches[partition].get(node.name, "")

    def island_of(self, node: Node) -> str:
        """Its block, or the top switch of its tree. Only nodes of one island can share a small job."""
        partition = _first_partition(node)
        if partition not in self._islands:
            self._islands[partition] = _by_node(self._topology_of(partition).islands)
        return self._islands[partition].get(node.name, "")

    def job_sizes(self, node: Node) -> JobSizes:
        """The widest range that the node's partitions allow between them."""
        own = [partition for partition in self._partitions if partition.name in node.partitions]
        if not own:
            return JobSizes()
        fewest = max(1, min(partition.min_nodes for partition in own))
        limits = [partition.max_nodes for partition in own if partition.max_nodes is not None]
        return JobSizes(fewest, max(limits) if len(limits) == len(own) else None)

    def _topology_of(self, partition: str) -> Topology:
        own = (found.topology for found in self._partitions if found.name == partition)
        return self._topology_named(next(own, ""))

    @cached_property
    def _partitions(self) -> list[Partition]:
        return self._slurm.partitions()


def _first_partition(node: Node) -> str:
    return node.partitions[0] if node.partitions else ""


def _by_node(groups: Mapping[str, str]) -> dict[str, str]:
    return {name: group for group, hosts in groups.items() for name in expand(hosts)}
