"""Nodes in service whose hooks cannot look, or do not run at all."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from slurm_gpucheck.drain import extra
from slurm_gpucheck.slurm.model import Node


class Unchecked(NamedTuple):
    node: str
    kind: str  # blind: a hook has said that it cannot look. silent: the sweeper found that none runs.
    message: str


def unchecked_among(nodes: Iterable[Node], silent: Mapping[str, Any]) -> list[Unchecked]:
    """`silent` is the history's note of the sweeper's roll call."""
    found = []
    for node in nodes:
        if blind := extra.note(node, extra.BLIND):
            found.append(Unchecked(node.name, "blind", blind))
        elif node.name in silent:
            found.append(Unchecked(node.name, "silent", silent[node.name]["problem"]))
    return found
