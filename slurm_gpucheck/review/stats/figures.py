"""The figures of some nodes over one period."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Cause(NamedTuple):
    name: str  # a check, `person`, `slurm`, `held-gpu`, or a kind of planned work
    incidents: int
    gpu_hours_lost: float
    planned: bool


class Repairs(NamedTuple):
    """The whole lengths, in hours, of the incidents that ended in the period."""

    ended: int
    mean: float
    median: float
    p90: float
    longest: float


class Figures(NamedTuple):
    since: float
    until: float
    nodes: int
    node_hours_out: float  # planned work too
    node_hours_out_for_faults: float
    still_out: int  # incidents that were open at the period's end
    repairs: Repairs | None
    causes: Sequence[Cause]  # the commonest first

    @property
    def hours(self) -> float:
        return (self.until - self.since) / 3600

    @property
    def availability(self) -> float:
        return 1 - self.node_hours_out / (self.nodes * self.hours)

    @property
    def availability_without_planned(self) -> float:
        return 1 - self.node_hours_out_for_faults / (self.nodes * self.hours)

    @property
    def incidents(self) -> int:
        return sum(cause.incidents for cause in self.causes)

    @property
    def gpu_hours_lost(self) -> float:
        return sum(cause.gpu_hours_lost for cause in self.causes)

    @property
    def mtbf_hours(self) -> float | None:
        """Of one node: its hours in service for each incident."""
        return (self.nodes * self.hours - self.node_hours_out) / self.incidents if self.incidents else None

    @property
    def fleet_mtbf_hours(self) -> float | None:
        """From one incident to the next on any of the nodes."""
        return self.hours / self.incidents if self.incidents else None

    @property
    def mttr_hours(self) -> float | None:
        return self.repairs.mean if self.repairs else None

    def to_json(self) -> dict[str, Any]:
        return {
            "since": self.since,
            "until": self.until,
            "nodes": self.nodes,
            "availability": self.availability,
            "availability_without_planned": self.availability_without_planned,
            "incidents": self.incidents,
            "still_out": self.still_out,
            "mtbf_hours": self.mtbf_hours,
            "fleet_mtbf_hours": self.fleet_mtbf_hours,
            "mttr_hours": self.mttr_hours,
            "repair_hours": self.repairs._asdict() if self.repairs else None,
            "node_hours_out": self.node_hours_out,
            "gpu_hours_lost": self.gpu_hours_lost,
            "causes": {cause.name: cause.incidents for cause in self.causes if cause.incidents},
            "gpu_hours_by_cause": {cause.name: cause.gpu_hours_lost for cause in self.causes},
        }
