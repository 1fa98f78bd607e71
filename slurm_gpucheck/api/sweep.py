"""The sweeper."""

from typing import Any, NamedTuple

from slurm_gpucheck.api.context import load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.results import SCHEMA, Status
from slurm_gpucheck.sweeper.daemon import Daemon


class Sweep(NamedTuple):
    status: Status  # unknown if it met an error
    events: list[Event]  # those that were recorded while it ran

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, "status": self.status.value, "events": [e.to_json() for e in self.events]}


def sweep(*, once: bool = True, config: Config | None = None) -> Sweep:
    """Tests the nodes that we drained, and resumes those that pass. It logs to the logger `gpucheck`.

    With `once=False` it runs until SIGTERM or SIGINT. It needs root.
    """
    daemon = Daemon(lambda: config or load_config())
    archive = daemon.context.archive
    last_id = archive.read(lambda history: history.last_event_id(), 0)
    status = Status.PASS if daemon.run(once) else Status.UNKNOWN
    events: list[Event] = archive.read(lambda history: history.events(after_id=last_id), [])
    # Others' outages are only recorded, so they are nothing that the sweeper did.
    return Sweep(status, [event for event in events if event.kind not in (Kind.OUT, Kind.BACK)])
