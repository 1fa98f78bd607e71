"""The back end on pyslurm, for what 22.5 and 25.11 both offer: reading and updating nodes.

Each call is a child process with a deadline. The library blocks while slurmctld is down, holding the
GIL, and exits the process over a bad slurm.conf.
"""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from slurm_gpucheck.slurm.commands import CommandSlurm
from slurm_gpucheck.slurm.model import Node

_CHILD = os.path.join(os.path.dirname(__file__), "library_child.py")


class LibrarySlurm(CommandSlurm):
    name = "pyslurm"

    def version(self) -> str:
        """Raises SlurmError unless the library can really talk to this Slurm."""
        return str(self._call("version"))

    def nodes(self, names: Sequence[str] | None = None) -> list[Node]:
        rows = self._call("nodes", names) if names is None or names else []
        return [
            Node(name, frozenset(state.lower().split("+")), *middle)._replace(partitions=tuple(up), gres=gres)
            for name, state, *middle, up, gres in rows
        ]

    def set_comment(self, name: str, comment: str) -> None:
        """The library cannot clear one."""
        super()._update_nodes([name], comment=comment)

    def _update_nodes(self, names: Sequence[str], **changes: str) -> None:
        self._call("update", list(names), changes)

    def _call(self, *request: Any) -> Any:
        output = self.runner.execute("pyslurm", [sys.executable, _CHILD], json.dumps(request))
        return json.loads(output.splitlines()[-1])
