"""The back end on Slurm's own commands. It is always there, and it is the only one that hooks use."""

import os
import re
from collections.abc import Sequence

from slurm_gpucheck.errors import SlurmError
from slurm_gpucheck.slurm.model import Node, Reservation
from slurm_gpucheck.slurm.runner import Runner

_NODE_FIELDS = (
    "NodeList",
    "StateComplete",
    "Reason",
    "User",
    "TimeStamp",
    "Comment",
    "PartitionName",
    "Gres",
)
_EMPTY = ("(null)", "none", "Unknown")


class CommandSlurm:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    def nodes(self, names: Sequence[str] | None = None) -> list[Node]:
        """All nodes, or those of `names` that exist, in one call."""
        if names is not None and not names:
            return []
        # Reasons and comments can hold anything, line breaks too, so fields end in a mark nobody can guess.
        mark = f"|{os.urandom(6).hex()}|"
        only = [f"--nodes={','.join(names)}"] if names else []
        layout = ",".join(f"{field}:{mark}" for field in _NODE_FIELDS)
        output = self.runner.run("sinfo", "--noheader", "--all", "--Node", *only, f"--Format={layout}")
        found: dict[str, Node] = {}
        cells = iter("" if cell in _EMPTY else cell for cell in output.split(mark))
        for row in zip(*[cells] * len(_NODE_FIELDS), strict=False):
            name, state, reason, user, since, comment, partition, gres = row
            name = name.strip()
            partitions = (*found[name].partitions, partition) if name in found else (partition,)
            states = frozenset(state.lower().split("+"))
            found[name] = Node(name, states, reason, user, _seconds(since), comment, partitions, gres)
        return list(found.values())

    def node(self, name: str) -> Node:
        for node in self.nodes([name]):
            return node
        raise SlurmError(f"Slurm has no node {name!r} in any partition")

    def drain(self, names: Sequence[str], reason: str) -> None:
        """Overwrites any reason: read the nodes first."""
        self._update_nodes(names, "state=drain", f"reason={reason}")

    def undrain(self, names: Sequence[str]) -> None:
        """Unlike RESUME, this leaves a person's DOWN in place."""
        self._update_nodes(names, "state=undrain")

    def set_comment(self, name: str, comment: str) -> None:
        self._update_nodes([name], f"comment={comment}")

    def set_admin_comment(self, job_id: str, comment: str) -> None:
        self.runner.run("scontrol", "update", f"jobid={job_id}", f"admincomment={comment}")

    def reservations(self) -> list[Reservation]:
        found = []
        for line in self.runner.run("scontrol", "--oneliner", "show", "reservation").splitlines():
            # Reversed, so that the first of a key wins over look-alikes in a comment.
            fields = dict(reversed(re.findall(r"(?:^| )(\w+)=(\S*)", line)))
            if "ReservationName" in fields:
                found.append(
                    Reservation(
                        fields["ReservationName"],
                        "" if fields.get("Nodes") in _EMPTY else fields.get("Nodes", ""),
                        fields.get("State") == "ACTIVE",
                        frozenset(filter(None, fields.get("Flags", "").lower().split(","))),
                        _seconds(fields.get("StartTime", "")),
                        _seconds(fields.get("EndTime", "")),
                    )
                )
        return found

    def _update_nodes(self, names: Sequence[str], *changes: str) -> None:
        self.runner.run("scontrol", "update", f"nodename={','.join(names)}", *changes)


def _seconds(text: str) -> float | None:
    return float(text) if text.isdigit() else None
