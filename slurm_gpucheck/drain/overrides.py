"""`pause` and `silence`, kept in Slurm: it is all that hooks and the sweeper are sure to share.

Each is a one-minute reservation, years ahead, whose name says what is overruled and until when.
That blocks no job, and survives a restart and a reconfigure.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from slurm_gpucheck.slurm.commands import CommandSlurm
from slurm_gpucheck.slurm.model import RESERVATION_PREFIX, Reservation

_PREFIX = f"{RESERVATION_PREFIX}override."
_YEARS_AHEAD = "now+260weeks"  # Slurm plans a job with no time limit for one year


class Override(NamedTuple):
    check: str  # the silenced one; empty for a pause
    until: float  # infinite until it is lifted

    @property
    def name(self) -> str:
        until = 0 if math.isinf(self.until) else int(self.until)
        return f"{_PREFIX}{until}." + (f"silence.{self.check}" if self.check else "pause")


def listed(reservations: Iterable[Reservation]) -> list[Override]:
    """Those that have run out too."""
    parts = (r.name.split(".", 3) for r in reservations if r.name.startswith(_PREFIX))
    return [Override("".join(p[3:]), float(p[1]) or math.inf) for p in parts if p[1].isdecimal()]


class Overrides(NamedTuple):
    paused: bool = False
    silenced: frozenset[str] = frozenset()

    @classmethod
    def at(cls, now: float, reservations: Iterable[Reservation]) -> "Overrides":
        checks = frozenset(override.check for override in listed(reservations) if override.until > now)
        return cls("" in checks, checks - {""})


def impose(slurm: CommandSlurm, override: Override) -> None:
    """Replaces any earlier one for the same thing, with no moment between them."""
    earlier = [old for old in listed(slurm.reservations()) if old.check == override.check]
    if override.name not in [old.name for old in earlier]:
        slurm.reserve(override.name, [slurm.nodes()[0].name], _YEARS_AHEAD, "1")
    for old in earlier:
        if old.name != override.name:
            slurm.delete_reservation(old.name)


def lift(slurm: CommandSlurm, check: str) -> bool:
    """False if there was nothing to lift."""
    found = [override for override in listed(slurm.reservations()) if override.check == check]
    for override in found:
        slurm.delete_reservation(override.name)
    return bool(found)
