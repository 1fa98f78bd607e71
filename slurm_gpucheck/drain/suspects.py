"""Keeping a suspect node for a test before its next job, without a drain.

A reservation does that. It runs out by itself, so a suspicion never holds a node out, even with the
sweeper stopped. The sweeper tests the node once it is idle, and only a failed check drains it.
"""

import re
from collections.abc import Iterable

from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import RESERVATION_PREFIX, Reservation

_PREFIX = f"{RESERVATION_PREFIX}suspect."


def reserve(slurm: Slurm, node: str, minutes: int) -> None:
    """`minutes` must cover what is left of the node's jobs. A node that is kept already stays as it is."""
    if node not in reserved(slurm.reservations()):
        slurm.reserve(_PREFIX + re.sub(r"[^\w.-]", "-", node), [node], minutes)


def reserved(reservations: Iterable[Reservation]) -> dict[str, str]:
    """The suspect nodes, each with its reservation's name."""
    return {r.nodes: r.name for r in reservations if r.name.startswith(_PREFIX) and r.active}
