"""Racks whose nodes share one NVLink fabric, and the faults that belong to a rack as a whole."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from slurm_gpucheck.model.results import Action, Finding, Status

CLIQUE = "clique"  # the check that a node fails if it is not in its rack's domain
_LINKS_OF_A_SWITCH_TRAY = 2  # a GPU has one link to each switch, and a tray has two switches
_PLAIN_MAJORITY = 0.75


class Rack(NamedTuple):
    """As the sweeper last found it."""

    name: str
    nodes: tuple[str, ...]
    domain: str = ""  # the NVLink domain of most of its nodes; empty if it has had no majority


class RackIncident(NamedTuple):
    """Many trays of one rack are out with faults at the far end of their links."""

    rack: str
    since: float
    trays: dict[str, int]  # those that are still out, each with the number of remedies that it may have had
    all_trays: tuple[str, ...] = ()  # those that have returned too
    links: tuple[int, ...] = ()  # that most of them have lost
    chassis: str = ""  # its serial
    last_trial: float = 0.0  # when one tray was last allowed a remedy, to see whether the switch works again
    last_return: float = 0.0  # when a tray last passed, which shows that it does

    @property
    def suspect(self) -> str:
        """The part to look at. Which tray of switches a link leads to is known only to the switches."""
        rack = f"rack {self.rack}"
        if self.chassis and self.chassis != self.rack:
            rack += f" (chassis {self.chassis})"
        if not 0 < len(self.links) <= _LINKS_OF_A_SWITCH_TRAY:
            return f"the switch trays of {rack}"
        links = " and ".join(map(str, self.links))
        return f"the switch tray behind NVLink {links} in {rack}"


def majority_domain(domains: Mapping[str, str], rack_size: int) -> str:
    """`domains` has the nodes that have joined a fabric. Empty where they do not plainly agree.

    A narrow lead among those that answered is not enough: the "rack" may really be two.
    """
    for domain, count in Counter(filter(None, domains.values())).most_common(1):
        is_most_of_the_rack = 2 * count > rack_size
        if count > 1 and (is_most_of_the_rack or count >= _PLAIN_MAJORITY * len(domains)):
            return domain
    return ""


def stray(domain: str, rack: Rack) -> Finding:
    text = (
        f"the node is in {_short(domain, rack.domain)}, and rack {rack.name} in {_short(rack.domain, domain)}"
    )
    return Finding(CLIQUE, Status.FAIL, text, Action.CONFIG, evidence=(f"{domain}, expected {rack.domain}",))


def _short(domain: str, other: str) -> str:
    """Only the part that differs from the other."""
    cluster, _, clique = domain.rpartition(".")
    if not domain:
        return "no NVLink domain"
    return f"clique {clique}" if other.startswith(f"{cluster}.") else f"NVLink cluster {cluster}"
