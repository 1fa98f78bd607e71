"""What a person's orders share: the nodes that they name, their result, and its record in the history."""

import getpass
import os
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA, Status
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.system import hostlist

Hosts = str | Sequence[str]  # a host list, or several


class Overruling(NamedTuple):
    """What was done. It is recorded in the history, with who did it and why."""

    done: Kind
    message: str
    by: str
    why: str
    nodes: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    is_complete: bool = True  # False if a node was left as it was
    notices: tuple[str, ...] = ()

    @property
    def status(self) -> Status:
        return Status.PASS if self.is_complete else Status.UNKNOWN

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "status": self.status.value,
            "done": self.done.value,
            "nodes": list(self.nodes),
            "check": self.checks[0] if len(self.checks) == 1 else None,
            "checks": list(self.checks),
            "by": self.by,
            "why": self.why,
            "message": self.message,
        }


def as_list(words: str | Sequence[str]) -> str:
    """One text with commas, from one or several."""
    return words if isinstance(words, str) else ",".join(words)


def named_nodes(slurm: Slurm, hosts: Hosts) -> list[Node]:
    """Raises GpucheckError for an empty list, or a name that Slurm does not know."""
    names = hostlist.expand(as_list(hosts))
    if not names:
        raise GpucheckError("the list of nodes is empty")
    found = slurm.nodes(names)
    if missing := set(names) - {node.name for node in found}:
        raise GpucheckError(f"Slurm has no node {hostlist.fold(missing)}")
    return sorted(found, key=lambda node: hostlist.natural_order(node.name))


def recorded(result: Overruling, events: Sequence[Event] = ()) -> Overruling:
    """By default with one event for each node and check."""
    message = f"{result.message}: {result.why}" if result.why else result.message
    checks: Sequence[str | None] = result.checks or [None]
    events = events or [
        Event(time.time(), node, result.done, message, check, actor=result.by)
        for node in result.nodes or [""]
        for check in checks
    ]
    try:
        History().add(*events)
    except GpucheckError as error:
        return result._replace(notices=(*result.notices, f"done, but not in the history: {error}"))
    return result


def who() -> str:
    return os.environ.get("SUDO_USER") or getpass.getuser()
