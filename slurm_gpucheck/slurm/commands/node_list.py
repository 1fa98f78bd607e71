"""The names in a host list that sinfo has printed.

Every pass of the sweeper expands the whole cluster, which takes ClusterShell ten times as long as this.
Lists that people write go through system/hostlist.py, which checks them.
"""

import re

_PATTERN = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")  # up to a comma that is outside brackets


def names_in(hosts: str) -> list[str]:
    return [name for pattern in _PATTERN.findall(hosts) for name in _expanded(pattern)]


def _expanded(pattern: str) -> list[str]:
    prefix, bracket, rest = pattern.partition("[")
    if not bracket:
        return [pattern]
    ranges, _, ending = rest.partition("]")
    numbers = [number for span in ranges.split(",") for number in _numbers(span)]
    return [f"{prefix}{number}{suffix}" for suffix in _expanded(ending) for number in numbers]


def _numbers(span: str) -> list[str]:
    """`08-10` gives 08, 09 and 10."""
    first, _, last = span.partition("-")
    return [str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1)]
