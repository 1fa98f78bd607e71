"""Reading and changing nodes, with sinfo and scontrol."""

import shlex
from collections.abc import Sequence

from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.slurm.commands.base import Commands, Row, host_list, unix_time
from slurm_gpucheck.slurm.commands.node_list import names_in
from slurm_gpucheck.slurm.model import Node, NodeSize

_FIELDS = "NodeList StateComplete Reason User TimeStamp Comment PartitionName Available Gres Extra".split()
_DRAIN_SCRIPT = """\
for node in {nodes}; do
    case $({sinfo} --noheader --all --Node --nodes="$node" --Format=StateComplete:) in
        *drain* | *down* | *fail* | "") ;;
        *) {scontrol} update nodename="$node" state=drain reason={reason} ;;
    esac
done
"""


class NodeCommands(Commands):
    def nodes(self, names: Sequence[str] | None = None) -> list[Node]:
        if names is None:
            # Like nodes share a row here. A row for each costs sinfo seven times as much at 4,000 nodes.
            return _nodes_of(self._table("sinfo", _FIELDS))
        if not names:
            return []
        return _nodes_of(self._table("sinfo", _FIELDS, "--Node", f"--nodes={host_list(names)}"))

    def node(self, name: str) -> Node:
        found = self.nodes([name])
        if not found:
            raise SlurmError(f"Slurm has no node {name!r} in any partition")
        return found[0]

    def smallest_size(self, names: Sequence[str]) -> NodeSize:
        rows = self._table("sinfo", ["CPUs", "Memory"], "--Node", f"--nodes={host_list(names)}")
        if not rows:
            raise SlurmError(f"Slurm has no node {host_list(names)} in any partition")
        return NodeSize(min(int(row["CPUs"]) for row in rows), min(int(row["Memory"]) for row in rows))

    def drain(self, names: Sequence[str], reason: str, extra: str | None = None) -> None:
        changes = {"state": "drain", "reason": reason}
        if extra is not None:
            changes["extra"] = extra
        self._update_nodes(names, changes)

    def undrain(self, names: Sequence[str]) -> None:
        self._update_nodes(names, {"state": "undrain"})

    def revive(self, names: Sequence[str]) -> None:
        self._update_nodes(names, {"state": "resume"})

    def reboot(self, name: str) -> None:
        # Both ASAP and a next state can return the node to service untested.
        self.runner.run("scontrol", "reboot", name)

    def power_up(self, names: Sequence[str]) -> None:
        self.runner.run("scontrol", "update", f"nodename={host_list(names)}", "state=power_up")

    def set_comment(self, name: str, comment: str) -> None:
        self._update_nodes([name], {"comment": comment})

    def set_extra(self, names: Sequence[str], text: str) -> None:
        self._update_nodes(names, {"extra": text})

    def drain_script(self, names: Sequence[str], reason: str) -> str:
        return _DRAIN_SCRIPT.format(
            nodes=shlex.join(names),
            reason=shlex.quote(reason),
            sinfo=shlex.quote(self.runner.program("sinfo")),
            scontrol=shlex.quote(self.runner.program("scontrol")),
        )

    def _update_nodes(self, names: Sequence[str], changes: dict[str, str]) -> None:
        fields = [f"{key}={value}" for key, value in changes.items()]
        self.runner.run("scontrol", "update", f"nodename={host_list(names)}", *fields)


def _nodes_of(rows: Sequence[Row]) -> list[Node]:
    """sinfo lists a node once for each of its partitions."""
    found: dict[str, Node] = {}
    for row in rows:
        states = frozenset(row["StateComplete"].lower().split("+"))
        since = unix_time(row["TimeStamp"])
        partition = (row["PartitionName"],) if row["Available"] == "up" else ()
        reason, user, comment = row["Reason"], row["User"], row["Comment"]
        gres, extra = row["Gres"], row["Extra"]
        for name in names_in(row["NodeList"]):
            partitions = found[name].partitions + partition if name in found else partition
            found[name] = Node(name, states, reason, user, since, comment, partitions, gres, extra)
    return list(found.values())
