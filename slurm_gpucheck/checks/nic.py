"""The network ports that the profile expects. With no profile, none is judged."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, unknown, warn
from slurm_gpucheck.checks.rates import rising
from slurm_gpucheck.config.profiles import Ports
from slurm_gpucheck.model.snapshot import Port
from slurm_gpucheck.probes.ports import is_named

_HOUR = 3600
_LINK_DOWNED_MAX = 255
_STATE_HINTS = {"INIT": "; is the subnet manager up?"}


def is_active(port: Port) -> bool:
    return port.state in ("ACTIVE", "ACTIVE_DEFER") and port.physical_state in ("LinkUp", None)


def members(node: Snapshot, group: Ports) -> list[Port]:
    """With a count, only the best ports that match: the others are spares or have other uses."""
    named = [p for p in node.network.ports if any(is_named(p.device, p.number, n) for n in group.names)]
    if not group.count:
        return named
    like = [port for port in named if group.link_layer in ("any", port.link_layer)]
    return sorted(like, key=lambda port: (not is_active(port), -(port.rate or 0)))[: group.count]


def expected(node: Snapshot, profile: Profile) -> list[tuple[Port, Ports]]:
    return [(port, group) for group in profile.port_groups.values() for port in members(node, group)]


def active(node: Snapshot, profile: Profile) -> list[tuple[Port, Ports]]:
    """A port that is down has one fault, not also a low rate and no address."""
    return [(port, group) for port, group in expected(node, profile) if is_active(port)]


@check("port-state", settles=True, flickers=True)
def port_state(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each expected port is there, and active."""
    if node.network.problem:
        yield unknown(None, node.network.problem)
    for name, group in () if node.network.problem else profile.port_groups.items():
        found = members(node, group)
        if len(found) < group.count:
            yield fail(None, f"{len(found)} of {group.count} {name} ports are present", Action.REBOOT)
        for pattern in () if group.count else group.names:
            if not any(is_named(port.device, port.number, pattern) for port in found):
                yield fail(pattern, "is missing", Action.REBOOT)
    for port, group in expected(node, profile):
        if port.state is None:
            yield unknown(port, "does not tell its state")
        elif not is_active(port):
            text = f"is {port.state} ({port.physical_state}), expected ACTIVE"
            yield fail(port, text + _STATE_HINTS.get(port.state, ""), Action.RECHECK)
        elif port.link_layer and group.link_layer not in ("any", port.link_layer):
            yield fail(port, f"is {port.link_layer}, expected {group.link_layer}", Action.CONFIG)


@check("port-rate", settles=True, flickers=True)
def port_rate(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each port trained to its full rate."""
    for port, group in active(node, profile):
        if port.rate and port.rate < group.rate_gbits:
            yield fail(port, f"runs at {port.rate:g} Gb/s, expected {group.rate_gbits:g}", Action.INSPECT)


@check("port-width", flickers=True)
def port_width(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each NIC has all its PCIe lanes."""
    for port, group in expected(node, profile):
        if port.pcie_width and port.pcie_width < group.pcie_width:
            yield fail(port, f"PCIe x{port.pcie_width}, expected x{group.pcie_width}", Action.INSPECT)


@check("port-flaps")
def port_flaps(
    node: Snapshot,
    profile: Profile,
    *,
    hours: float = setting(3.0, "The window.", least=0.01, most=24),
    fail_count: int = setting(3, "Azure's health agent's limit. Fewer warn."),
) -> Iterator[Finding]:
    """Links do not go down and up between checks."""
    window = hours * _HOUR
    ports = [port for port, _ in expected(node, profile)]
    for name in [*(port.name for port in ports), *profile.interfaces]:
        downs = node.increase(name, "link_downed", window)
        flaps = max(downs, node.increase(name, "carrier_changes", window) // 2)
        yield from rising(name, "link flaps", flaps, window, 1, fail_count)
    for port in ports:
        if port.counters.get("link_downed") == _LINK_DOWNED_MAX:
            yield warn(port, "link_downed is saturated, so flaps go unseen: clear it with perfquery -R")


@check("port-errors")
def port_errors(
    node: Snapshot,
    profile: Profile,
    *,
    symbol_errors: int = setting(120, "More than this in an hour fails, as in NVSentinel."),
    integrity_errors: int = setting(1, "Link integrity errors or overruns in an hour; NVSentinel's limit."),
    warn_count: int = setting(300, "Recoveries or receive errors in an hour. Our choice."),
    warn_congestion: int = setting(3600, "Discards or acknowledgement time-outs in an hour. Our choice."),
) -> Iterator[Finding]:
    """Error counters are judged by their rise, so old and saturated ones do no harm."""
    limits = {
        "symbol_error": (0, symbol_errors + 1),
        "local_link_integrity_errors": (0, integrity_errors),
        "excessive_buffer_overrun_errors": (0, integrity_errors),
        "link_error_recovery": (min(warn_count, 5), 0),  # an 8-bit counter
        "port_rcv_errors": (warn_count, 0),
        "port_xmit_discards": (warn_congestion, 0),
        "local_ack_timeout_err": (warn_congestion, 0),
    }
    for port, _ in expected(node, profile):
        for counter, (warn_at, fail_at) in limits.items():
            yield from rising(
                port, counter, node.increase(port.name, counter, _HOUR), _HOUR, warn_at, fail_at
            )


@check("efa")
def efa(
    node: Snapshot, profile: Profile, *, warn_count: int = setting(100, "In an hour. Our choice.")
) -> Iterator[Finding]:
    """An EFA port always reads as active, so its counters speak. They may blame the far end, so they warn."""
    for port, _ in expected(node, profile):
        for counter in port.counters if port.link_layer == "efa" else ():
            yield from rising(port, counter, node.increase(port.name, counter, _HOUR), _HOUR, warn_count)


@check("roce-gid", settles=True, flickers=True)
def roce_gid(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each Ethernet port has a RoCE v2 GID that is not link-local."""
    for port, _ in active(node, profile):
        if port.routable_gid is False:
            yield fail(port, f"has no routable RoCE v2 GID: give {port.netdev} its address", Action.CONFIG)


@check("interface", settles=True, flickers=True)
def interface(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The profile's data interfaces are up."""
    for found in node.network.interfaces:
        if found.name in profile.interfaces and not found.up:
            yield fail(found.name, "is down" if found.present else "is missing", Action.RECHECK)


@check("bond", settles=True, flickers=True)
def bond(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each bond is up, with the profile's number of working members."""
    for found in node.network.interfaces:
        wanted, working = profile.bonds.get(found.name), sum(found.members.values())
        if wanted is not None and not found.up:
            yield fail(found.name, "is down" if found.present else "is missing", Action.RECHECK)
        elif wanted is not None and working < wanted:
            down = ", ".join(name for name, up in found.members.items() if not up) or "unlisted"
            yield fail(found.name, f"has {working} of {wanted} members up; down: {down}", Action.RECHECK)
