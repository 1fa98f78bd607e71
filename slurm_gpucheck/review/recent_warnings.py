"""What hooks have lately found on nodes that they did not drain."""

from typing import Any, NamedTuple

from slurm_gpucheck.history.model import Kind
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.results import Status

RECENT_SECONDS = 86400


class NodeWarning(NamedTuple):
    """The latest of one check on one node."""

    node: str
    check: str
    status: Status  # WARN, or UNKNOWN if the check could not run
    message: str
    job: str | None
    time: float

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"status": self.status.value}


def recent_warnings(history: HistoryReader, now: float) -> list[NodeWarning]:
    """Those of the last day, but none from before a node's latest return to service."""
    since = now - RECENT_SECONDS
    returned_at = dict(
        history.query(
            "SELECT node, max(time) FROM events WHERE kind IN (?, ?) AND time >= ? GROUP BY +node",
            Kind.RESUMED.value,
            Kind.RETURNED.value,
            since,
        )
    )
    rows = history.query(
        'SELECT node, "check", status, message, job, max(time) FROM events '
        "WHERE kind = ? AND time >= ? AND actor = 'hook' AND status IN ('warn', 'unknown') "
        'GROUP BY +node, "check"',
        Kind.FINDING.value,
        since,
    )
    return [
        NodeWarning(node, check, Status(status), message, job, time)
        for node, check, status, message, job, time in rows
        if time > returned_at.get(node, 0)
    ]
