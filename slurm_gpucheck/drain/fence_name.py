"""The name of a fence, the reservation that keeps jobs off nodes under test.

    gpucheck-test.TOKENxMASK.LENT[.CHECK_COUNT]...

A fence's nodes are undrained for a moment, and have no reason then. The name tells the hooks' breaker
how many of them each check has drained of late, and tells a sweeper with no history which of them must
not return, and what they owe.
"""

import re
from collections.abc import Collection, Mapping

from slurm_gpucheck.slurm.model import FENCE_PREFIX, Reservation
from slurm_gpucheck.system.hostlist import expand

_HEAD = re.compile(rf"{re.escape(FENCE_PREFIX)}[0-9a-f]+(?:x([0-9a-f]+))?\.(\d+)")
_CHECK_AND_COUNT = re.compile(r"\.([\w-]+)_(\d+)(?=\.|$)")


def make(token: str, nodes: Collection[str], drained: Collection[str], recent: Mapping[str, int]) -> str:
    """`recent` has every check that the drained nodes owe, with a count of 0 if none is recent."""
    mask = sum(1 << place for place, node in enumerate(sorted(nodes)) if node in drained)
    name = f"{FENCE_PREFIX}{token}x{mask:x}.{len(nodes) - len(drained)}"
    for check, count in sorted(recent.items()):
        if re.fullmatch(r"[\w-]+", check, re.ASCII):
            name += f".{check}_{count}"
    return name


def lent_count(fence: Reservation) -> int:
    """How many of its nodes were in service before it."""
    head = _HEAD.match(fence.name)
    return int(head[2]) if head else 0


def recent_drains(fence: Reservation) -> dict[str, int]:
    return {check: int(count) for check, count in _CHECK_AND_COUNT.findall(fence.name)}


def drained_nodes(fence: Reservation) -> list[str]:
    """Those that were out of service before it. Where the name does not tell them apart, all."""
    nodes, head = sorted(expand(fence.nodes)), _HEAD.match(fence.name)
    if head and head[1]:
        mask = int(head[1], 16)
        return [node for place, node in enumerate(nodes) if mask & (1 << place)]
    return [] if lent_count(fence) == len(nodes) else nodes


def tells_nodes_apart(fence: Reservation) -> bool:
    """False for the fence of a sweeper from before the mask."""
    head = _HEAD.match(fence.name)
    return bool(head and head[1])
