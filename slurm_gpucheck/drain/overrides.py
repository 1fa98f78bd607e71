"""`pause` and `silence`, kept in Slurm: it is all that hooks and the sweeper are sure to share.

Each is a marker reservation, years ahead, whose name says what is overruled and until when. That blocks
no job, and survives a restart, a reconfigure and the removal of any node.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import RESERVATION_PREFIX, Reservation

_PREFIX = f"{RESERVATION_PREFIX}override."
_UNTIL_LIFTED = 0


class Override(NamedTuple):
    check: str  # the silenced one; empty for a pause
    until: float  # infinite until it is lifted

    @property
    def name(self) -> str:
        until = _UNTIL_LIFTED if math.isinf(self.until) else int(self.until)
        what = f"silence.{self.check}" if self.check else "pause"
        return f"{_PREFIX}{until}.{what}"


def listed(reservations: Iterable[Reservation]) -> list[Override]:
    """Those that have run out too."""
    overrides = []
    for reservation in reservations:
        until, _, what = reservation.name.removeprefix(_PREFIX).partition(".")
        if reservation.name.startswith(_PREFIX) and until.isdecimal():
            check = what.partition(".")[2]
            overrides.append(Override(check, math.inf if int(until) == _UNTIL_LIFTED else float(until)))
    return overrides


class Overrides(NamedTuple):
    """Those in force at one moment."""

    paused: bool = False
    silenced: frozenset[str] = frozenset()

    @classmethod
    def at(cls, now: float, reservations: Iterable[Reservation]) -> "Overrides":
        checks = frozenset(override.check for override in listed(reservations) if override.until > now)
        return cls(paused="" in checks, silenced=checks - {""})


def impose(slurm: Slurm, override: Override) -> None:
    """Replaces any earlier one for the same thing, with no moment between them."""
    earlier = [old for old in listed(slurm.reservations()) if old.check == override.check]
    if override.name not in [old.name for old in earlier]:
        slurm.reserve_far_ahead(override.name)
    for old in earlier:
        if old.name != override.name:
            slurm.delete_reservation(old.name)


def lift(slurm: Slurm, check: str) -> bool:
    """False if there was nothing to lift."""
    found = [override for override in listed(slurm.reservations()) if override.check == check]
    for override in found:
        slurm.delete_reservation(override.name)
    return bool(found)
