"""Which sweeper is acting, from its lease in Slurm."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.text import span
from slurm_gpucheck.review.optional_history import OptionalHistory
from slurm_gpucheck.slurm.model import FAR_AHEAD_WEEKS, Reservation
from slurm_gpucheck.sweeper import lease

_WEEK = 7 * 86400


class SweeperState(NamedTuple):
    acting: bool | None  # None if Slurm hides that from this user
    host: str | None = None  # of the sweeper that holds the lease, or died with it
    last_seen: float | None = None  # its lease's last renewal, or else its last event

    def describe(self, now: float) -> str:
        age = f"{span(now - self.last_seen)} ago" if self.last_seen else ""
        if self.acting is None:
            return "not known"
        if self.acting:
            return f"acting on {self.host}, seen {age}"
        if self.host:
            return f"STOPPED on {self.host}, last seen {age}. No drained node returns until one runs."
        last = f" The last one acted {age}." if age else ""
        return f"none is running, so no drained node is tested.{last}"


def read_sweeper_state(
    reservations: Iterable[Reservation], hidden: bool, history: OptionalHistory, now: float
) -> SweeperState:
    markers = lease.holders(reservations)
    if not markers:
        return SweeperState(None if hidden else False, last_seen=history.read(_last_event_time))
    holder, marker = max(markers.items(), key=lambda item: item[1].start or 0)
    renewed = (marker.start or 0) - FAR_AHEAD_WEEKS * _WEEK
    has_died = os.geteuid() == 0 and holder.is_running is False  # /proc may hide it from other users
    return SweeperState(not has_died and now - renewed <= holder.seconds, holder.host, renewed)


def _last_event_time(history: HistoryReader) -> float | None:
    rows = history.query("SELECT time FROM events WHERE actor = 'sweeper' ORDER BY time DESC LIMIT 1")
    return float(rows[0][0]) if rows else None
