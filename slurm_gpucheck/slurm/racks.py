"""Which nodes form a rack: Slurm's blocks, and the config's `[nodes.rack*]` tables."""

from collections import defaultdict
from collections.abc import Mapping

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.by_node import TABLE, NodeGroup
from slurm_gpucheck.config.schema import entries
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.system.hostlist import expand


def configured(config: Config) -> dict[str, str]:
    """Each one's host list."""
    tables = entries(config.tables.get(TABLE, {}), TABLE)
    return {name: NodeGroup(table, name).hosts for name, table in tables if name.startswith("rack")}


def by_node(config: Config, slurm: Slurm) -> dict[str, str]:
    """A block outranks the config. A leaf switch of a tree is no rack, as it may serve several."""
    listed = [*configured(config).items(), *slurm.blocks().items()]
    return {node: rack for rack, hosts in listed for node in expand(hosts)}


def members(racks_by_node: Mapping[str, str]) -> dict[str, list[str]]:
    nodes = defaultdict(list)
    for node, rack in racks_by_node.items():
        nodes[rack].append(node)
    return dict(nodes)
