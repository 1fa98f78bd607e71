"""What we read from Slurm."""

from typing import NamedTuple

from slurm_gpucheck.results import Reason

RESERVATION_PREFIX = "gpucheck-"


class Node(NamedTuple):
    name: str
    states: frozenset[str]  # in lower case: the base state and its flags, such as {"idle", "drain"}
    reason: str = ""
    reason_user: str = ""
    reason_time: float | None = None
    comment: str = ""
    partitions: tuple[str, ...] = ()
    gres: str = ""

    @property
    def out_of_service(self) -> bool:
        """By the flags, never by the reason: some releases keep a reason after a resume."""
        return not self.states.isdisjoint(("drain", "down", "fail"))

    @property
    def our_reason(self) -> Reason | None:
        """Set only while the node is drained by us."""
        return Reason.parse(self.reason) if "drain" in self.states else None


class Reservation(NamedTuple):
    name: str
    nodes: str  # a host list
    active: bool
    flags: frozenset[str] = frozenset()
    start: float | None = None
    end: float | None = None

    @property
    def ours(self) -> bool:
        return self.name.startswith(RESERVATION_PREFIX)
