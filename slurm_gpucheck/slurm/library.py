"""The back end on pyslurm, for what 22.5 and 25.11 both offer: reading and updating nodes.

Each call is a child process with a deadline. The library blocks while slurmctld is down, holding the
GIL, and exits the process over a bad slurm.conf.
"""

import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.slurm.commands import CommandSlurm
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.slurm.runner import Runner

_CHILD = os.path.join(os.path.dirname(__file__), "library_child.py")


class LibrarySlurm(CommandSlurm):
    name = "pyslurm"

    def __init__(self, runner: Runner, say: Callable[[str], None] = lambda message: None) -> None:
        super().__init__(runner)
        self.say = say
        self.reads_nodes = True

    def version(self) -> str:
        """Raises SlurmError unless the library can read this cluster's nodes."""
        self._call("nodes")
        return str(self._call("version"))

    def nodes(self, names: Sequence[str] | None = None) -> list[Node]:
        if not self.reads_nodes or (names is not None and not names):
            return super().nodes(names)
        try:
            rows = self._call("nodes", names)
        except SlurmError as error:
            # The library fails on a single odd node, such as one with the GRES `tmp:nvme:3T`.
            # If the controller is the cause, sinfo fails too, and the library keeps its place.
            nodes = super().nodes(names)
            self.reads_nodes = False
            self.say(f"reading nodes through Slurm's commands from now on, as {error}")
            return nodes
        return [_node(row) for row in rows]

    def _update_nodes(self, names: Sequence[str], changes: dict[str, str]) -> None:
        if all(changes.values()):
            self._call("update", list(names), changes)
        else:  # the library cannot clear a field
            super()._update_nodes(names, changes)

    def _call(self, *request: object) -> Any:
        output = self.runner.execute("pyslurm", [sys.executable, _CHILD], json.dumps(request))
        return json.loads(output.splitlines()[-1])


def _node(row: dict[str, Any]) -> Node:
    node = Node(**row)
    return node._replace(states=frozenset(node.states), partitions=tuple(node.partitions))
