"""What `nvidia-imex-ctl -N` says of this node.

One dead node spoils a cell in every other node's row, so only the node on the smaller side of a split is
blamed.
"""

import ipaddress
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from slurm_gpucheck.checks import Action, Finding, fail, unknown, warn

_NODE = re.compile(r"^\s*Node #(\d+)\s+([-*])\s+(.+?)\s+(?:\*\s+)?-\s+([A-Z][A-Z_]+)", re.MULTILINE)
_ROW = re.compile(r"^[ \t]*(\d+)((?:[ \t]+!?[A-Z]!?)+)[ \t\r]*$", re.MULTILINE)
_READY, _CONNECTED = "READY", "C"
_CELLS = {
    "N": "never connected",
    "R": "recovering",
    "D": "disconnected",
    "I": "not reachable",
    "A": "authenticating",
    "!V!": "another version",
    "!M!": "another list of nodes",
    "!A!": "authentication failed",
}
_LASTING = ("!V!", "!A!")  # starting or stopping the daemons for a job cannot give these


class Domain(NamedTuple):
    states: dict[int, str]  # by the tool's number of each node
    rows: dict[int, list[str]]
    own: int | None

    def trouble_between(self, one: int, other: int) -> str:
        """The cell that is not connected, in either direction. Empty if both are."""
        for start, end in ((one, other), (other, one)):
            row = self.rows.get(start, [])
            if end < len(row) and row[end] != _CONNECTED:
                return row[end]
        return ""

    def cut_off_from(self, node: int) -> list[int]:
        return [other for other in self.ready if other != node and self.trouble_between(node, other)]

    @property
    def ready(self) -> list[int]:
        return [node for node, state in self.states.items() if state == _READY]


def parse(table: str, own_names: Collection[str]) -> Domain:
    """`own_names` are this node's addresses and host names."""
    nodes = _NODE.findall(table)
    wanted = set(map(_normal, own_names))
    starred = [int(number) for number, mark, _, _ in nodes if mark == "*"]
    named = [int(number) for number, _, name, _ in nodes if _normal(name.split()[0]) in wanted]
    return Domain(
        {int(number): state for number, _, _, state in nodes},
        {int(number): cells.split() for number, cells in _ROW.findall(table)},
        next(iter(starred or named), None),
    )


def _normal(name: str) -> str:
    try:
        return str(ipaddress.ip_address(name))
    except ValueError:
        return name.lower().partition(".")[0]


def judge(domain: Domain, expected: str) -> Iterator[Finding]:
    """`expected` is the profile's `imex`. Where daemons may come and go with jobs, little is a fault."""
    must_run = expected == "always"
    verdict = fail if must_run else warn
    if not domain.states:
        yield unknown(None, "the IMEX domain's list of nodes could not be read")
    elif domain.own is None:
        if any(map(domain.cut_off_from, domain.ready)):
            yield warn(None, "the IMEX domain is split, and its list does not have this node's address")
    elif domain.states[domain.own] != _READY:
        yield verdict(None, f"IMEX is {domain.states[domain.own]} here, expected READY", Action.RECHECK)
    elif domain.ready == [domain.own] and len(domain.states) > 2 and expected != "per-job":
        yield verdict(None, f"IMEX reaches none of its {len(domain.states) - 1} peers", Action.RECHECK)
    elif lost := domain.cut_off_from(domain.own):
        yield from _blame(domain, domain.own, lost, must_run)


def _blame(domain: Domain, own: int, lost: list[int], must_run: bool) -> Iterator[Finding]:
    fewest_lost_by_them = min(len(domain.cut_off_from(other)) for other in lost)
    if len(lost) < fewest_lost_by_them:  # they are the smaller side
        return
    [(cell, _)] = Counter(domain.trouble_between(own, other) for other in lost).most_common(1)
    peers = len(domain.ready) - 1
    text = f"IMEX is cut off from {len(lost)} of {peers} running peers: {_CELLS.get(cell, cell)}"
    action = Action.CONFIG if cell.startswith("!") else Action.RECHECK
    is_the_smaller_side = len(lost) > fewest_lost_by_them and 2 * len(lost) > len(domain.ready)
    verdict = fail if is_the_smaller_side and (must_run or cell in _LASTING) else warn
    yield verdict(None, text, action)
