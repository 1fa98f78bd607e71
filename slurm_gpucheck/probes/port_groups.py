"""Which of a node's RDMA ports a profile's group means.

Names such as mlx5_3 follow the order in which cards were found, so they differ between nodes and boots.
"""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from slurm_gpucheck.config.profiles import Ports, Profile
from slurm_gpucheck.model.snapshot import Port


class Members(NamedTuple):
    group_name: str
    group: Ports
    ports: list[Port]
    missing: list[str]  # the group's names for which there is no port


def expected_ports(profile: Profile, ports: Sequence[Port]) -> list[Port]:
    """Those of a node's ports that the profile expects, whatever they are called on this node."""
    return [port for members in match_groups(profile, ports) for port in members.ports]


def match_groups(profile: Profile, ports: Sequence[Port]) -> Iterator[Members]:
    for name, group in profile.port_groups.items():
        others = [other for other in profile.port_groups.values() if other is not group]
        # A port that another group has at its own address cannot stand in for one of this group.
        free = [p for p in ports if not any(p.location in other.addresses.values() for other in others)]
        if group.count:
            yield Members(name, group, _best(group, ports), [])
        elif group.addresses and group.addresses.keys() >= set(group.names):
            yield Members(name, group, *_by_address(group, free))
        else:
            yield Members(name, group, *_by_name(group, ports))


def is_mentioned(profile: Profile, port: Port) -> bool:
    groups = profile.port_groups.values()
    return any(_is_named(group, port) or port.location in group.addresses.values() for group in groups)


def needs_other_ports(profile: Profile, mentioned: Sequence[Port]) -> bool:
    """Whether a port that the profile does not mention might be one that it means."""
    for _, group, ports, missing in match_groups(profile, mentioned):
        moved = group.addresses and any(port.location not in group.addresses.values() for port in ports)
        if missing or moved or not all(_has_layer(group, port) for port in ports):
            return True
    return False


def matches(port: Port, pattern: str) -> bool:
    """`mlx5_0` means port 1; `mlx5_0:2` and `mlx5_0:*` name others."""
    device_pattern, _, port_pattern = pattern.partition(":")
    return _fits(port.device, device_pattern) and _fits(str(port.number), port_pattern or "1")


def _fits(name: str, pattern: str) -> bool:
    """Most patterns are plain names, and each would cost a hook the compiling of a regular expression."""
    return name == pattern if set(pattern).isdisjoint("*?[") else fnmatchcase(name, pattern)


def _is_named(group: Ports, port: Port) -> bool:
    return any(matches(port, pattern) for pattern in group.names)


def _has_layer(group: Ports, port: Port) -> bool:
    return group.link_layer in ("any", port.link_layer)


def _is_fit(group: Ports, port: Port) -> bool:
    fast_enough = (port.rate or 0) >= group.rate_gbits
    return port.is_active and fast_enough and _has_layer(group, port) and not port.management


def _best(group: Ports, ports: Sequence[Port]) -> list[Port]:
    """The others that match are spares, or have other uses."""
    like = [port for port in ports if _is_named(group, port) and _has_layer(group, port)]
    return sorted(like, key=lambda port: (not port.is_active, -(port.rate or 0)))[: group.count]


def _by_name(group: Ports, ports: Sequence[Port]) -> tuple[list[Port], list[str]]:
    """A name that has gone to a card of another link layer is replaced by a fit port with no name."""
    named = [port for port in ports if _is_named(group, port)]
    spares = [port for port in ports if port not in named and _is_fit(group, port)]
    members = [spares.pop(0) if spares and not _has_layer(group, port) else port for port in named]
    return members, [name for name in group.names if not any(matches(port, name) for port in named)]


def _by_address(group: Ports, ports: Sequence[Port]) -> tuple[list[Port], list[str]]:
    """The ports at the group's addresses. Where some are elsewhere, as many fit ports as it has names."""
    locations = [group.addresses[name] for name in group.names]
    placed = [port for port in ports if port.location in locations]
    if len(placed) == len(locations) and all(_has_layer(group, port) for port in placed):
        return placed, []

    same_slots = 2 * len(placed) > len(locations)
    own = placed if same_slots else [port for port in ports if _is_named(group, port)]
    candidates = [port for port in ports if port in own or _is_fit(group, port)]
    candidates.sort(key=lambda port: (not _is_fit(group, port), port not in own))
    members = candidates[: len(locations)]
    if same_slots:
        unmet = [name for name in group.names if all(p.location != group.addresses[name] for p in members)]
    else:
        unmet = [name for name in group.names if not any(matches(port, name) for port in members)]
    return members, unmet[: len(locations) - len(members)]
