"""A fleet's outages as columns, from which the figures of any nodes and any period are summed."""

import copy
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slurm_gpucheck.history.model import BY_A_PERSON, BY_SLURM
from slurm_gpucheck.review.stats.figures import Cause, Figures, Repairs
from slurm_gpucheck.review.stats.spells import PLANNED_CAUSES, HeldGpu, Spells

_HOUR = 3600.0
_ROUNDING = 0.001  # seconds: a start is worked out from an end and a length, and can fall just short
_HELD_GPU = "held-gpu"
_SPELL = np.dtype([("node", np.int64), ("start", float), ("end", float), ("cause", np.int64)])
Rows = NDArray[np.void]  # of _SPELL, by node and then by start


class _Window(NamedTuple):
    since: float
    until: float

    def hours_of(self, rows: Rows) -> NDArray[np.float64]:
        seconds = np.minimum(rows["end"], self.until) - np.maximum(rows["start"], self.since)
        return np.asarray(np.maximum(seconds, 0) / _HOUR)


class Ledger:
    """`gpus` has each node of the fleet, with its count. Other nodes' spells are left out."""

    def __init__(self, gpus: Mapping[str, int], spells: Spells, held: Sequence[HeldGpu]) -> None:
        self._numbers = {name: number for number, name in enumerate(gpus)}
        self._gpus = np.array(list(gpus.values()))
        self._held = [gpu for gpu in held if gpu.node in gpus]
        self._causes = sorted(set(spells.causes))
        codes = {cause: code for code, cause in enumerate(self._causes)}
        rows = np.empty(len(spells.nodes), _SPELL)
        rows["node"] = [self._numbers.get(node, -1) for node in spells.nodes]
        rows["cause"] = [codes[cause] for cause in spells.causes]
        rows["start"], rows["end"] = spells.starts, spells.ends
        rows = rows[rows["node"] >= 0]
        rows = rows[np.lexsort((rows["start"], rows["node"]))]
        is_planned = self._has_cause(rows, PLANNED_CAUSES)
        self._incidents = self._joined_at_handovers(rows[~is_planned])
        self._out_for_faults = _without_overlap(self._incidents)
        self._out = _without_overlap(rows) if is_planned.any() else self._out_for_faults

    def _has_cause(self, rows: Rows, causes: Collection[str]) -> NDArray[np.bool_]:
        return np.isin(rows["cause"], [code for code, name in enumerate(self._causes) if name in causes])

    def _joined_at_handovers(self, rows: Rows) -> Rows:
        """An outage that passes from us to a person, or back, stays one incident, with its first cause."""
        if not len(rows):
            return rows
        is_theirs = self._has_cause(rows, (BY_A_PERSON, BY_SLURM))
        is_handover = (is_theirs | np.roll(is_theirs, 1)) & (rows["start"] <= _already_out_until(rows))
        firsts = np.flatnonzero(~is_handover)
        joined = rows[firsts]
        joined["end"] = np.maximum.reduceat(rows["end"], firsts)
        return joined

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
        window, out, incidents = _Window(since, until), self._out, self._incidents
        starts, ends = incidents["start"], incidents["end"]
        causes_begun = incidents["cause"][(starts >= since - _ROUNDING) & (starts < until - _ROUNDING)]
        repair_hours = (ends - starts)[(ends > since) & (ends <= until)] / _HOUR
        hours_out = window.hours_of(out)

        counts = np.bincount(causes_begun, minlength=len(self._causes))
        lost = np.bincount(out["cause"], hours_out * self._gpus[out["node"]], len(self._causes))
        causes = [
            Cause(name, int(count), float(gpu_hours), name in PLANNED_CAUSES)
            for name, count, gpu_hours in zip(self._causes, counts, lost, strict=True)
        ]
        causes.append(Cause(_HELD_GPU, 0, sum(self._hours_lost_to(gpu, window) for gpu in self._held), False))
        causes.sort(key=lambda cause: (-cause.incidents, -cause.gpu_hours_lost))
        return Figures(
            since,
            until,
            nodes=len(self._numbers),
            node_hours_out=float(hours_out.sum()),
            node_hours_out_for_faults=float(window.hours_of(self._out_for_faults).sum()),
            still_out=int(((starts < until) & (ends > until)).sum()),
            repairs=_summary(repair_hours),
            causes=[cause for cause in causes if cause.incidents or cause.gpu_hours_lost],
        )

    def _hours_lost_to(self, gpu: HeldGpu, window: _Window) -> float:
        """Without the time for which its whole node was out, which is counted already."""
        held = _Window(max(gpu.start, window.since), min(gpu.end, window.until))
        own = _of_nodes(self._out, [self._numbers[gpu.node]])
        return max(0.0, (held.until - held.since) / _HOUR - float(held.hours_of(own).sum()))


def _of_nodes(rows: Rows, numbers: Sequence[int]) -> Rows:
    nodes = rows["node"]
    return np.concatenate([rows[bisect_left(nodes, each) : bisect_left(nodes, each + 1)] for each in numbers])


def _already_out_until(rows: Rows) -> NDArray[np.float64]:
    """For each spell, the latest end among the earlier spells of its node."""
    until = np.full(len(rows), -np.inf)
    bounds = [0, *(np.flatnonzero(np.diff(rows["node"])) + 1).tolist(), len(rows)]
    ends = rows["end"]
    for first, after in pairwise(bounds):
        np.maximum.accumulate(ends[first:after][:-1], out=until[first + 1 : after])
    return until


def _without_overlap(rows: Rows) -> Rows:
    """Time that two spells share stays with the earlier one."""
    trimmed = rows.copy()
    trimmed["start"] = np.maximum(rows["start"], _already_out_until(rows))
    return trimmed


def _summary(hours: NDArray[np.float64]) -> Repairs | None:
    if not len(hours):
        return None
    median, ninetieth = np.percentile(hours, [50, 90])
    return Repairs(len(hours), float(hours.mean()), float(median), float(ninetieth), float(hours.max()))
