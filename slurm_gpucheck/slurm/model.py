"""What we read from Slurm."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from slurm_gpucheck.model.reason import Reason

RESERVATION_PREFIX = "gpucheck-"
FENCE_PREFIX = f"{RESERVATION_PREFIX}test."
_NOT_READY = frozenset(
    "completing not_responding no_respond fail invalid invalid_reg reboot_requested reboot_issued reboot "
    "power_down powered_down powering_down powering_up power_up".split()
)


class Node(NamedTuple):
    name: str
    states: frozenset[str]  # in lower case: the base state and its flags, such as {"idle", "drain"}
    reason: str = ""
    reason_user: str = ""
    reason_time: float | None = None
    comment: str = ""
    partitions: tuple[str, ...] = ()  # those that are up
    gres: str = ""

    @property
    def out_of_service(self) -> bool:
        """By the flags, never by the reason: some releases keep a reason after a resume."""
        return not self.states.isdisjoint(("drain", "down", "fail"))

    @property
    def idle(self) -> bool:
        """Up, with no job running or completing. It may be drained."""
        return "idle" in self.states and self.states.isdisjoint(_NOT_READY)

    @property
    def answers(self) -> bool:
        """Whether its slurmd can be expected to start a task."""
        return self.states.isdisjoint(_NOT_READY - {"completing", "reboot_requested"} | {"down", "future"})

    @property
    def available(self) -> bool:
        """Ready for a job right now."""
        return self.idle and bool(self.partitions) and self.states <= {"idle", "cloud", "dynamic_norm"}

    @property
    def gpus(self) -> int:
        return sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)*(\d+)(?=$|[,(])", self.gres)))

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

    @property
    def is_fence(self) -> bool:
        """A fence keeps jobs off nodes under test."""
        return self.name.startswith(FENCE_PREFIX)

    @property
    def lent(self) -> int:
        """How many of a fence's nodes were in service before it."""
        return int(found[1]) if (found := re.match(rf"{FENCE_PREFIX}\w+\.(\d+)", self.name)) else 0

    @property
    def causes(self) -> dict[str, int]:
        """How many of a fence's nodes each check has drained of late."""
        found = re.findall(r"\.([\w-]+)_(\d+)(?=\.|$)", self.name) if self.is_fence else []
        return {check: int(count) for check, count in found}


def fence_name(token: str, lent: int, causes: Mapping[str, int]) -> str:
    """The name tells the hooks' breaker about nodes that are undrained for the moment."""
    counts = "".join(
        f".{check}_{count}" for check, count in causes.items() if re.fullmatch(r"[\w-]+", check, re.ASCII)
    )
    return f"{FENCE_PREFIX}{token}.{lent}{counts}"


class Job(NamedTuple):
    id: str
    state: str  # in lower case
    partitions: tuple[str, ...] = ()
    reason: str = ""  # why it is pending
    nodes: str = ""  # a host list
    name: str = ""
    admin_comment: str = ""
    start: float | None = None
    end: float | None = None
