"""The RoCE addressing audit. Pure: each node's interfaces go in, and findings with their fixes come out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from slurm_gpucheck.deep.cluster.addresses import Nic
from slurm_gpucheck.model.results import Action, Finding, Status

T = TypeVar("T")
_FIRST_TABLE = 101


def audit(nodes: Mapping[str, Mapping[str, Nic]]) -> Iterator[tuple[str, Finding]]:
    by_name = defaultdict(list)
    for nic in (nic for nics in nodes.values() for nic in nics.values()):
        by_name[nic.name].append(nic)
    subnets = {name: _majority([nic.subnet for nic in nics]) for name, nics in by_name.items()}
    mtus = {name: _majority([nic.mtu for nic in nics]) for name, nics in by_name.items()}
    for node, nics in nodes.items():
        sharing = defaultdict(list)
        for nic in nics.values():
            if misplaced := _in_another_rail(nic, subnets):
                yield node, misplaced
            else:
                sharing[nic.subnet].append(nic)
            if odd_mtu := _odd_mtu(nic, mtus[nic.name], by_name[nic.name]):
                yield node, odd_mtu
        for group in sharing.values():
            if len(group) > 1:
                yield from ((node, finding) for finding in _one_subnet(group))


def _in_another_rail(nic: Nic, subnets: Mapping[str, str | None]) -> Finding | None:
    rail = next((name for name, subnet in subnets.items() if subnet == nic.subnet), None)
    if rail is None or subnets[nic.name] in (None, nic.subnet):
        return None
    text = f"is in {rail}'s subnet {nic.subnet}: give it an address in {subnets[nic.name]}"
    return _finding(Status.FAIL, nic.name, text)


def _odd_mtu(nic: Nic, usual: int | None, rail: Sequence[Nic]) -> Finding | None:
    if usual is None:
        sizes = " and ".join(map(str, sorted({peer.mtu for peer in rail})))
        return _finding(Status.WARN, nic.name, f"has MTU {nic.mtu}, and its rail {sizes}: set one for all")
    if usual != nic.mtu:
        text = f"has MTU {nic.mtu}, its peers {usual}: ip link set {nic.name} mtu {usual}"
        return _finding(Status.FAIL, nic.name, text)
    return None


def _majority(values: Sequence[T]) -> T | None:
    value, votes = Counter(values).most_common(1)[0]
    return value if 2 * votes > len(values) else None


def _one_subnet(nics: Sequence[Nic]) -> Iterator[Finding]:
    """Linux treats NICs in one subnet as one host, unless it is told otherwise."""
    names, shared = ",".join(nic.name for nic in nics), f"share {nics[0].subnet}"

    def sysctls(key: str, value: int, wrong: Sequence[Nic]) -> list[str]:
        return [f"sysctl -w net.ipv4.conf.{nic.name.replace('.', '/')}.{key}={value}" for nic in wrong]

    if wrong := [n for n in nics if n.sysctls["arp_ignore"] not in (1, 2) and not n.sysctls["arp_filter"]]:
        text = f"{shared}, and any of them answers ARP for all: set arp_ignore=1"
        yield _finding(Status.FAIL, names, text, *sysctls("arp_ignore", 1, wrong))
    if wrong := [nic for nic in nics if nic.leaves_by != nic.name]:
        rules = [
            f"ip route add {nic.subnet} dev {nic.name} table {table} && "
            f"ip rule add from {nic.address} lookup {table}"
            for table, nic in enumerate(nics, _FIRST_TABLE)
        ]
        text = f"{shared}, and {wrong[0].name}'s traffic leaves by {wrong[0].leaves_by}"
        text += ": add an ip rule and a table for each"
        yield _finding(Status.FAIL, names, text, *rules)
    if wrong := [nic for nic in nics if nic.sysctls["arp_announce"] != 2]:
        text = f"{shared}, and may announce each other's addresses: set arp_announce=2"
        yield _finding(Status.WARN, names, text, *sysctls("arp_announce", 2, wrong))
    if wrong := [nic for nic in nics if nic.sysctls["rp_filter"] == 1]:
        text = f"{shared}, and strict filtering can drop traffic between rails: set rp_filter=2"
        yield _finding(Status.WARN, names, text, *sysctls("rp_filter", 2, wrong))


def _finding(status: Status, device: str, text: str, *commands: str) -> Finding:
    return Finding("rails", status, f"{device} {text}", Action.CONFIG, device, commands)
