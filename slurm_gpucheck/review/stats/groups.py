"""Dividing the time into periods, and the fleet into partitions or racks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.slurm.racks import configured
from slurm_gpucheck.system.hostlist import expand, natural_order

PERIODS = ("day", "week", "month")
PLACES = ("partition", "rack", "node")
_NOWHERE = "(none)"


def periods(unit: str, since: float, until: float) -> Iterator[tuple[str, float, float]]:
    """Each one's name, start and end, by the local calendar. A week is named after its Monday."""
    start = datetime.fromtimestamp(since).replace(hour=0, minute=0, second=0, microsecond=0)
    if unit == "week":
        start -= timedelta(days=start.weekday())
    elif unit == "month":
        start = start.replace(day=1)
    while start.timestamp() < until:
        if unit == "month":
            name, end = f"{start:%Y-%m}", (start + timedelta(days=31)).replace(day=1)
        else:
            name, end = f"{start:%Y-%m-%d}", start + timedelta(days=7 if unit == "week" else 1)
        yield name, max(since, start.timestamp()), min(until, end.timestamp())
        start = end


def places(unit: str, nodes: Sequence[Node], config: Config, slurm: Slurm) -> dict[str, list[str]]:
    """Each one's nodes. A node counts in every partition that has it."""
    racks = _racks_by_node(config, slurm) if unit == "rack" else {}
    members = defaultdict(list)
    for node in nodes:
        names = {"node": [node.name], "partition": node.partitions, "rack": racks.get(node.name)}[unit]
        for name in names or [_NOWHERE]:
            members[name].append(node.name)
    return {name: members[name] for name in sorted(members, key=natural_order)}


def _racks_by_node(config: Config, slurm: Slurm) -> dict[str, list[str]]:
    racks = configured(config) or slurm.switches()
    if not racks:
        raise GpucheckError(
            "no rack is known: Slurm has no topology, and the config has no table such as "
            '[nodes.rack1] with hosts = "n[1-32]"'
        )
    by_node = defaultdict(list)
    for rack, hosts in racks.items():
        for node in expand(hosts):
            by_node[node].append(rack)
    return by_node
