"""One sweeper acts at a time, across hosts. The one that does holds a marker reservation, and renews it.

To begin, a sweeper leaves its own marker, and takes it back if it then sees another. A standby removes a
marker that has not been renewed for the lease's length. It times that on its own clock, so the hosts'
clocks need not agree.
"""

import hashlib
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import RESERVATION_PREFIX, Reservation

_PREFIX = f"{RESERVATION_PREFIX}sweeper."
_NAME = re.compile(rf"{re.escape(_PREFIX)}([\w-]+)\.(\w+)\.(\d+)\.(\d+)")
_RENEW_AFTER = 0.4  # of the lease's length; each renewal is a line in slurmctld's log
_TRUSTED_FOR = 0.5  # the rest is for a write that is under way


class LeaseLost(GpucheckError):
    """Another sweeper has taken over, so this one must write nothing more."""


class Holder(NamedTuple):
    """A sweeper that has a marker in Slurm."""

    host: str
    pid_space: str  # the same for processes that can see each other's ids
    pid: int
    seconds: int  # the length of its lease

    @property
    def name(self) -> str:
        return f"{_PREFIX}{self.host}.{self.pid_space}.{self.pid}.{self.seconds}"

    @property
    def is_running(self) -> bool | None:
        """None if it is on another host."""
        if self.pid_space != _own_pid_space():
            return None
        try:
            return psutil.Process(self.pid).status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
        except psutil.NoSuchProcess:
            return False


def holders(reservations: Iterable[Reservation]) -> dict[Holder, Reservation]:
    found = {}
    for reservation in reservations:
        if parts := _NAME.fullmatch(reservation.name):
            found[Holder(parts[1], parts[2], int(parts[3]), int(parts[4]))] = reservation
    return found


class Lease:
    def __init__(self, slurm: Slurm, seconds: int, clock: Callable[[], float] = time.monotonic) -> None:
        host = re.sub(r"[^\w-]", "-", socket.gethostname().partition(".")[0], flags=re.ASCII) or "host"
        self.me = Holder(host, _own_pid_space(), os.getpid(), seconds)
        self.slurm, self.clock = slurm, clock
        self.is_held = False
        self.rival: Holder | None = None  # the sweeper that the last `acquire` gave way to
        self.rival_is_alive = False  # it has been seen to renew, or to run on this host
        self._renewed_at = 0.0
        self._unchanged_since: dict[Holder, tuple[float | None, float]] = {}
        self._lock = threading.Lock()

    def acquire(self) -> bool:
        """Call it again and again, until it is true."""
        try:
            markers = holders(self.slurm.reservations())
        except SlurmError:
            self._unchanged_since.clear()  # the holder could not renew either
            raise
        has_marker = markers.pop(self.me, None) is not None
        living = [holder for holder, marker in markers.items() if not self._has_lapsed(holder, marker)]
        self.rival = living[0] if living else None
        if living:
            if has_marker:
                self.slurm.delete_reservation(self.me.name)
            return False
        began = self.clock()
        if has_marker:
            self.slurm.renew_far_ahead(self.me.name)
        else:
            self.slurm.reserve_far_ahead(self.me.name)
        now_there = holders(self.slurm.reservations())
        if any(markers.get(holder) != marker for holder, marker in now_there.items() if holder != self.me):
            self.slurm.delete_reservation(self.me.name)
            return False
        for lapsed in now_there.keys() - {self.me}:
            self.slurm.delete_reservation(lapsed.name)
        self.is_held, self._renewed_at = True, began
        return True

    def _has_lapsed(self, holder: Holder, marker: Reservation) -> bool:
        """Each renewal moves a marker's start."""
        start, since = self._unchanged_since.setdefault(holder, (marker.start, self.clock()))
        is_renewed = start != marker.start
        if is_renewed:
            self._unchanged_since[holder] = marker.start, self.clock()
        self.rival_is_alive = is_renewed or holder.is_running is True
        return holder.is_running is False or (not is_renewed and self.clock() - since > holder.seconds)

    def confirm(self, reservations: Iterable[Reservation]) -> None:
        """Raises LeaseLost if our marker is not among them."""
        if self.me not in holders(reservations):
            self.is_held = False
        self._require_held()

    def keep_alive(self) -> None:
        """A renewal that fails is no loss yet: `check` and `confirm` find out."""
        if self.is_held and self.clock() - self._renewed_at > _RENEW_AFTER * self.me.seconds:
            with suppress(SlurmError):
                self._renew()

    def check(self) -> None:
        """Before each write. Raises unless no standby can have taken over."""
        self._require_held()
        if self.clock() - self._renewed_at > _TRUSTED_FOR * self.me.seconds:
            self._renew()

    def release(self) -> None:
        if self.is_held:
            self.is_held = False
            with suppress(SlurmError):
                self.slurm.delete_reservation(self.me.name)

    def _renew(self) -> None:
        with self._lock:
            began = self.clock()
            self.slurm.renew_far_ahead(self.me.name)
            self._renewed_at = began

    def _require_held(self) -> None:
        if not self.is_held:
            raise LeaseLost("this sweeper's lease is gone from Slurm, so it stops acting")


def _own_pid_space() -> str:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(f"{boot} {os.readlink('/proc/self/ns/pid')}".encode()).hexdigest()[:8]
