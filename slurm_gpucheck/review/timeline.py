"""Events from the history and, on a node, from that node's own journal."""

from collections.abc import Sequence

from slurm_gpucheck.history.model import Event
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.node import journal
from slurm_gpucheck.system.locations import node_name


def with_own_journal(events: Sequence[Event]) -> list[Event]:
    """Adds what this host's hooks have found and the sweeper has not yet collected. Oldest first."""
    known = {(event.time, event.message) for event in events}
    own = [Event.of(entry.finding, entry.time, node_name(), "hook") for entry in journal.read()]
    new = [event for event in own if (event.time, event.message) not in known]
    return sorted([*events, *new], key=lambda event: event.time)


def finding_of(event: Event) -> Finding:
    return Finding(
        check=event.check or "",
        status=Status(event.status or "warn"),
        message=event.message,
        action=Action(event.action or "none"),
        device=event.device,
        evidence=event.evidence,
        serial=event.serial,
        job=event.job,
    )
