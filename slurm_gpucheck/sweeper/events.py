"""The events that mark an incident's turns in the history."""

from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.incident import Incident
from slurm_gpucheck.model.reason import Reason


def about_reason(kind: Kind, time: float, node: str, reason: Reason, actor: str = "sweeper") -> Event:
    action = reason.action.value if reason.action else None
    return Event(time, node, kind, reason.text, reason.check, action, actor=actor)


def closing(kind: Kind, time: float, incident: Incident, message: str, actor: str = "sweeper") -> Event:
    return Event(
        time,
        incident.node,
        kind,
        message,
        incident.reason.check,
        serial=incident.serial,
        device=incident.uuid,
        actor=actor,
        seconds=max(0.0, time - incident.since),
    )
