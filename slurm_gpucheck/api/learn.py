"""A profile from a good node."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tomli_w

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.snapshot import Port
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.node import fast_checks
from slurm_gpucheck.node import learn as learning
from slurm_gpucheck.system import hostlist

_HEADER = """\
# What {node} has, as a profile for nodes like it. Read it before you use it.
# For a mixed cluster, append the output of one node of each kind.
"""


class FaultyNodeError(GpucheckError):
    """A profile learnt from this node would make its faults the norm."""

    def __init__(self, node: str, faults: Sequence[str]) -> None:
        super().__init__(f"not learning from {node}, which looks faulty: {'; '.join(faults)}")
        self.node = node
        self.faults = faults


class LearntProfile(NamedTuple):
    node: str
    name: str
    table: dict[str, Any]  # the keys of [profiles.NAME]
    ports_left_out: Sequence[Port]  # those that the profile does not expect to be up

    def to_json(self) -> dict[str, Any]:
        return {"profiles": {self.name: self.table}}

    def to_toml(self) -> str:
        """A config file."""
        lines = [_HEADER.format(node=one_line(self.node)), tomli_w.dumps(self.to_json())]
        for port in self.ports_left_out:
            lines.append(one_line(f"# Not expected: {port.name}, {port.state} at {port.rate or 0:g} Gb/s"))
        return "\n".join(lines)


def learn(*, name: str | None = None, hosts: str = "", force: bool = False) -> LearntProfile:
    """Describes this node as a profile for `hosts`, or for all nodes with its hardware.

    Raises FaultyNodeError if the node looks faulty, unless `force` is set.
    """
    hostlist.expand(hosts)  # refuses a malformed list
    node = fast_checks.read_node(Config())
    faults = list(learning.faults(node))
    if faults and not force:
        raise FaultyNodeError(node.node, faults)
    expected = learning.compute_ports(node)
    left_out = [port for port in node.network.ports if port not in expected]
    table = learning.profile_table(node, hosts)
    return LearntProfile(node.node, name or learning.default_name(node), table, left_out)
