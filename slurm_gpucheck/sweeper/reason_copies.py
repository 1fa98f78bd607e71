"""Keeping the copy of each reason in its node's Extra field true.

The door writes one with each drain. Older hooks, and people who type one of our reasons, write none.
"""

from collections.abc import Iterable, Mapping
from functools import partial

from slurm_gpucheck.drain import extra, ownership
from slurm_gpucheck.model.incident import Incident
from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper.context import Context


def missing(nodes: Iterable[Node], incidents: Mapping[str, Incident]) -> dict[str, Reason]:
    """The reasons, by node, of which there is no true copy."""
    found = {}
    for node in nodes:
        incident = incidents.get(node.name)
        if incident and incident.is_open and extra.note(node, extra.REASON) != node.reason:
            saved = extra.saved_reason(node)
            is_true = saved and saved.says_the_same_as(incident.reason) and incident.owed <= saved.owed
            if not is_true and extra.is_usable(node):
                found[node.name] = incident.reason.owing(incident.owed)
    return found


def save(context: Context, reasons: Mapping[str, Reason]) -> None:
    for reason in set(reasons.values()):
        names = [name for name, own in reasons.items() if own == reason]
        context.door.set_note(names, extra.REASON, str(reason), partial(ownership.shows, reason=reason))
