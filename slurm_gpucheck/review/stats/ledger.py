"""A fleet's outages, from which the figures of any nodes and any period are summed."""

import copy
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from slurm_gpucheck.history.model import BY_A_PERSON, BY_SLURM
from slurm_gpucheck.review.stats.columns import Columns, Floats, is_among
from slurm_gpucheck.review.stats.figures import Cause, Figures, Repairs
from slurm_gpucheck.review.stats.spells import PLANNED_CAUSES, RACK_FAULT, WITH_ITS_RACK, HeldGpu, Spells

_HOUR = 3600.0
_ROUNDING = 0.001  # seconds: a start is worked out from an end and a length, and can fall just short
_HELD_GPU = "held-gpu"


class _Window(NamedTuple):
    since: float
    until: float

    def touching(self, spells: Columns) -> Columns:
        return spells.where((spells.ends >= self.since - _ROUNDING) & (spells.starts <= self.until))

    def hours_of(self, spells: Columns) -> Floats:
        seconds = np.minimum(spells.ends, self.until) - np.maximum(spells.starts, self.since)
        return np.asarray(np.maximum(seconds, 0) / _HOUR)


class Ledger:
    """`gpus` has each node of the fleet, with its count. Other nodes' spells are left out.

    All columns here are in the order of their nodes, and then of their starts.
    """

    def __init__(self, gpus: Mapping[str, int], spells: Spells, held: Sequence[HeldGpu]) -> None:
        self._numbers = {name: number for number, name in enumerate(gpus)}
        self._gpus = np.array(list(gpus.values()))
        self._held = [gpu for gpu in held if gpu.node in gpus]
        self._causes = spells.causes.names
        renumbered = np.array([self._numbers.get(name, -1) for name in spells.nodes.names], np.int64)
        own = spells.columns._replace(nodes=renumbered[spells.columns.nodes])
        own = _sorted(own.where(own.nodes >= 0))
        is_planned = is_among(own.causes, self._causes, PLANNED_CAUSES)
        self._incidents = self._joined_at_handovers(own.where(~is_planned))
        self._out_for_faults = _without_overlap(self._incidents)
        self._out = _without_overlap(own) if is_planned.any() else self._out_for_faults
        if WITH_ITS_RACK in self._causes:
            self._count_each_rack_once(self._causes.index(WITH_ITS_RACK), self._causes.index(RACK_FAULT))

    def _count_each_rack_once(self, with_its_rack: int, rack_fault: int) -> None:
        """The time that its other trays lost still counts."""
        self._incidents = self._incidents.where(self._incidents.causes != with_its_rack)
        causes = self._out.causes
        self._out = self._out._replace(causes=np.where(causes == with_its_rack, rack_fault, causes))

    def _joined_at_handovers(self, spells: Columns) -> Columns:
        """An outage that passes from us to a person, or back, stays one incident, with its first cause."""
        is_theirs = is_among(spells.causes, self._causes, (BY_A_PERSON, BY_SLURM))
        if not is_theirs.any():
            return spells
        is_handover = (is_theirs | np.roll(is_theirs, 1)) & (spells.starts <= _already_out_until(spells))
        firsts = np.flatnonzero(~is_handover)
        return spells.at(firsts)._replace(ends=np.maximum.reduceat(spells.ends, firsts))

    def of(self, nodes: Collection[str]) -> "Ledger":
        """The part that is about some of the nodes."""
        part = copy.copy(self)
        part._numbers = {name: self._numbers[name] for name in nodes}
        part._held = [gpu for gpu in self._held if gpu.node in part._numbers]
        numbers = sorted(part._numbers.values())
        part._incidents = _of_nodes(self._incidents, numbers)
        part._out_for_faults = _of_nodes(self._out_for_faults, numbers)
        part._out = _of_nodes(self._out, numbers)
        return part

    def figures(self, since: float, until: float) -> Figures:
        """An incident counts in the period in which it began, and its repair in that in which it ended."""
        window = _Window(since, until)
        out, incidents = window.touching(self._out), window.touching(self._incidents)
        starts, ends = incidents.starts, incidents.ends
        causes_begun = incidents.causes[(starts >= since - _ROUNDING) & (starts < until - _ROUNDING)]
        repair_hours = (ends - starts)[(ends > since) & (ends <= until)] / _HOUR
        hours_out = window.hours_of(out)

        counts = np.bincount(causes_begun, minlength=len(self._causes))
        lost = np.bincount(out.causes, hours_out * self._gpus[out.nodes], len(self._causes))
        causes = [
            Cause(name, int(count), float(gpu_hours), name in PLANNED_CAUSES)
            for name, count, gpu_hours in zip(self._causes, counts, lost, strict=True)
        ]
        causes.append(Cause(_HELD_GPU, 0, sum(self._hours_lost_to(gpu, window) for gpu in self._held), False))
        causes.sort(key=lambda cause: (-cause.incidents, -cause.gpu_hours_lost, cause.name))
        return Figures(
            since,
            until,
            nodes=len(self._numbers),
            node_hours_out=float(hours_out.sum()),
            node_hours_out_for_faults=float(window.hours_of(window.touching(self._out_for_faults)).sum()),
            still_out=int(((starts < until) & (ends > until)).sum()),
            repairs=_summary(repair_hours),
            causes=[cause for cause in causes if cause.incidents or cause.gpu_hours_lost],
        )

    def _hours_lost_to(self, gpu: HeldGpu, window: _Window) -> float:
        """Without the time for which its whole node was out, which is counted already."""
        held = _Window(max(gpu.start, window.since), min(gpu.end, window.until))
        if held.until <= held.since:
            return 0.0
        own = _of_nodes(self._out, [self._numbers[gpu.node]])
        return max(0.0, (held.until - held.since) / _HOUR - float(held.hours_of(own).sum()))


def _sorted(spells: Columns) -> Columns:
    # NumPy sorts small integers by radix, several times as fast as it sorts large ones.
    nodes = spells.nodes.astype(np.min_scalar_type(spells.nodes.max(initial=0)))
    return spells.at(np.lexsort((spells.starts, nodes)))


def _of_nodes(spells: Columns, numbers: Sequence[int]) -> Columns:
    firsts, afters = spells.nodes.searchsorted(numbers), spells.nodes.searchsorted(numbers, "right")
    return spells.at(np.concatenate(list(map(np.arange, firsts, afters))))


def _already_out_until(spells: Columns) -> Floats:
    """For each spell, the latest end among the earlier spells of its node."""
    until = np.full(spells.size, -np.inf)
    bounds = [0, *(np.flatnonzero(np.diff(spells.nodes)) + 1).tolist(), spells.size]
    for first, after in pairwise(bounds):
        np.maximum.accumulate(spells.ends[first:after][:-1], out=until[first + 1 : after])
    return until


def _without_overlap(spells: Columns) -> Columns:
    """Time that two spells share stays with the earlier one."""
    return spells._replace(starts=np.maximum(spells.starts, _already_out_until(spells)))


def _summary(hours: Floats) -> Repairs | None:
    if not len(hours):
        return None
    median, ninetieth = np.percentile(hours, [50, 90])
    return Repairs(len(hours), float(hours.mean()), float(median), float(ninetieth), float(hours.max()))
