"""Slurm host lists, such as `n[1-4,7]`. Slow to import: keep it off the hooks' healthy path."""

import math
import re
from collections.abc import Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from slurm_gpucheck.model.errors import GpucheckError

MAX_HOSTS = 100_000


def expand(hosts: str) -> list[str]:
    """The names in a host list, in natural order."""
    if _most_hosts(hosts) > MAX_HOSTS:
        raise GpucheckError(f"host list {hosts[:80]!r} names more than {MAX_HOSTS:,} hosts")
    try:
        return list(NodeSet(hosts, resolver=RESOLVER_NOGROUP))
    except NodeSetException as error:
        raise GpucheckError(f"bad host list {hosts[:80]!r}: {error}") from None


def fold(names: Iterable[str]) -> str:
    """The shortest host list for some names."""
    return str(NodeSet(",".join(names), resolver=RESOLVER_NOGROUP))


def natural_order(name: str) -> list[str]:
    """A sort key that puts n2 before n10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _most_hosts(hosts: str) -> int:
    """A bound on the size of a host list, found without expanding it."""
    total = 0
    for pattern in re.findall(r"(?:[^,\[]|\[[^\[\]]*\])+", hosts):
        ranges = re.findall(r"\[[^\[\]]*\]", pattern)
        total += math.prod(_numbers_in(brackets) for brackets in ranges)
    return total


def _numbers_in(brackets: str) -> int:
    spans = re.findall(r"(\d{1,18})(?:-(\d{1,18}))?", brackets)
    return sum(abs(int(last or first) - int(first)) + 1 for first, last in spans)
