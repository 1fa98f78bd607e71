"""`pause` and `silence`, kept in Slurm: it is all that hooks and the sweeper are sure to share.

Each is a marker reservation, years ahead, whose name says what is overruled and until when. That blocks
no job, and survives a restart and a reconfigure.

    gpucheck-override.UNTIL.pause
    gpucheck-override.UNTIL.silence.CHECK
    gpucheck-silence.UNTIL.TOKEN.CHECK       for the reservation's own nodes

The last has a prefix of its own, as a hook of release 0.1 takes any override as one for all nodes.
"""

import math
import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import RESERVATION_PREFIX, Reservation
from slurm_gpucheck.system.hostlist import expand, fold

PAUSE = ""  # stands for the check in a pause
_FOR_ALL = f"{RESERVATION_PREFIX}override."
_FOR_SOME = f"{RESERVATION_PREFIX}silence."
_UNTIL_LIFTED = 0


class Override(NamedTuple):
    check: str  # the silenced one, or PAUSE
    until: float  # infinite until it is lifted
    nodes: str = ""  # a host list; empty for all nodes
    reservation: str = ""  # its name, once it is in Slurm

    @property
    def name(self) -> str:
        """Of its reservation. Several for some nodes can share a check and a time, so each gets a token."""
        if self.reservation:
            return self.reservation
        until = _UNTIL_LIFTED if math.isinf(self.until) else int(self.until)
        if self.nodes:
            return f"{_FOR_SOME}{until}.{os.urandom(3).hex()}.{self.check}"
        what = "pause" if self.check == PAUSE else f"silence.{self.check}"
        return f"{_FOR_ALL}{until}.{what}"


def listed(reservations: Iterable[Reservation]) -> list[Override]:
    """Those that have run out too."""
    overrides = []
    for reservation in reservations:
        is_for_some = reservation.name.startswith(_FOR_SOME) and bool(reservation.nodes)
        if not (is_for_some or reservation.name.startswith(_FOR_ALL)):
            continue
        until, _, what = reservation.name.partition(".")[2].partition(".")
        check = what.partition(".")[2]
        if until.isdecimal() and (check or not is_for_some):
            moment = math.inf if int(until) == _UNTIL_LIFTED else float(until)
            nodes = reservation.nodes if is_for_some else ""
            overrides.append(Override(check, moment, nodes, reservation.name))
    return overrides


class Overrides(NamedTuple):
    """Those in force at one moment."""

    paused: bool = False
    silenced: frozenset[str] = frozenset()  # on all nodes
    silenced_on_some: tuple[Override, ...] = ()

    @classmethod
    def at(cls, now: float, reservations: Iterable[Reservation]) -> "Overrides":
        in_force = [override for override in listed(reservations) if override.until > now]
        for_all = frozenset(override.check for override in in_force if not override.nodes)
        for_some = tuple(override for override in in_force if override.nodes)
        return cls(PAUSE in for_all, for_all - {PAUSE}, for_some)

    def silenced_on(self, node: str) -> frozenset[str]:
        return self.silenced | {each.check for each in self.silenced_on_some if node in expand(each.nodes)}


def impose(slurm: Slurm, checks: Collection[str], until: float, nodes: Collection[str] = ()) -> None:
    """Replaces any earlier one for the same thing, with no moment between them. No nodes means all."""
    earlier = [old for old in listed(slurm.reservations()) if old.check in checks]
    if nodes:
        for check in checks:
            slurm.reserve_far_ahead(Override(check, until, fold(nodes)).name, list(nodes))
        _take_nodes_out(slurm, earlier, nodes)
        return
    wanted = {Override(check, until).name for check in checks}
    present = {old.reservation for old in earlier if not old.nodes}
    for name in sorted(wanted - present):
        slurm.reserve_far_ahead(name)
    for name in sorted(present - wanted):
        slurm.delete_reservation(name)


def lift(slurm: Slurm, checks: Collection[str], nodes: Collection[str] = ()) -> list[str]:
    """Returns the checks for which there was something to lift. Nodes lift only silences for some nodes."""
    found = [override for override in listed(slurm.reservations()) if override.check in checks]
    if nodes:
        found = _take_nodes_out(slurm, found, nodes)
    else:
        for override in found:
            slurm.delete_reservation(override.reservation)
    return sorted({override.check for override in found})


def _take_nodes_out(slurm: Slurm, overrides: Iterable[Override], nodes: Collection[str]) -> list[Override]:
    """Returns those that had any of the nodes."""
    changed = []
    for override in overrides:
        covered = set(expand(override.nodes))
        if covered.isdisjoint(nodes):
            continue
        if remaining := covered.difference(nodes):
            slurm.set_reservation_nodes(override.reservation, sorted(remaining))
        else:
            slurm.delete_reservation(override.reservation)
        changed.append(override)
    return changed
