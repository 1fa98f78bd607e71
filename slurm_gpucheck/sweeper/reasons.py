"""The drain reasons that carry a state, besides those that start with an action."""

import re
from typing import NamedTuple

from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.slurm.model import Node

TESTING, HELD, RELEASED, BURN_IN = "testing", "held", "released", "burn-in"
ADOPTED = "adopted"
NOT_CLEARED = "(faults still latched)"  # in a release that could not reach the node
# What Slurm itself writes on a node that fails during our job.
_SLURMS_OWN = (
    "Prolog error", "Epilog error", "Not responding", "Kill task failed", "Node unexpectedly rebooted",
    "batch job complete failure", "Duplicate jobid",
)  # fmt: skip


class BurnIn(NamedTuple):
    """Its progress is in the drain reason, so it goes on after any restart."""

    passed: int
    wanted: int
    seconds: int  # of load in each pass

    def __str__(self) -> str:
        return str(Reason(BURN_IN, f"{self.passed} of {self.wanted} passes of {self.seconds} s", BURN_IN))

    @classmethod
    def of(cls, reason: Reason) -> "BurnIn | None":
        found = re.match(r"(\d+) of (\d+) passes of (\d+) s", reason.text)
        return cls(*map(int, found.groups())) if found and reason.word == BURN_IN else None


def parsed(text: str) -> Reason:
    return Reason.parse(text) or Reason("recheck", text)


def still_has(node: Node, reason: str) -> bool:
    """Slurm appends to a reason, as at a reboot."""
    return "drain" in node.states and f"{node.reason} : ".startswith(f"{reason} : ")


def is_free_to_write(node: Node, reason: str) -> bool:
    """For a node in our fence: false once anyone else has given it a reason."""
    if not node.out_of_service or still_has(node, reason) or node.reason in _SLURMS_OWN:
        return True
    return node.our_reason is not None and node.our_reason.word == TESTING


def dated(reason: Reason, since: float, old: bool) -> str:
    """Each drain renews Slurm's time. The date tells the breaker, and people, that the fault is no news."""
    return str(reason.dated(since) if old else reason)
