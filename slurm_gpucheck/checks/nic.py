"""The network ports that the profile expects, or with no profile, that the node had when last healthy."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, unknown, warn
from slurm_gpucheck.checks.kernel_log import events, judged, subject_at
from slurm_gpucheck.checks.rates import HOUR, rising
from slurm_gpucheck.config.profiles import Ports
from slurm_gpucheck.model.snapshot import Port
from slurm_gpucheck.probes.port_groups import Members, match_groups

_LINK_DOWNED_MAX = 255
_STATE_HINTS = {"INIT": "; is the subnet manager up?"}
_LARGEST_ROCE_MTU = 4200  # RoCE's packets grow no further on an interface that takes more


def expected(node: Snapshot, profile: Profile) -> list[tuple[Port, Ports]]:
    return [
        (port, found.group) for found in match_groups(profile, node.network.ports) for port in found.ports
    ]


def active(node: Snapshot, profile: Profile) -> list[tuple[Port, Ports]]:
    """A port that is down has one fault, not also a low rate and no address."""
    return [(port, group) for port, group in expected(node, profile) if port.is_active]


@check("port-state", settles=True, flickers=True)
def port_state(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each expected port is there, and active."""
    if node.network.problem:
        yield unknown(None, node.network.problem)
    else:
        for members in match_groups(profile, node.network.ports):
            yield from _absences(members)
    for port, group in expected(node, profile):
        if port.state is None:
            yield unknown(port, "does not tell its state")
        elif not port.is_active:
            text = f"is {port.state} ({port.physical_state}), expected ACTIVE"
            yield fail(port, text + _STATE_HINTS.get(port.state, ""), Action.RECHECK)
        elif port.link_layer and group.link_layer not in ("any", port.link_layer):
            yield fail(port, f"is {port.link_layer}, expected {group.link_layer}", Action.CONFIG)


def _absences(members: Members) -> Iterator[Finding]:
    """Cards do not all vanish at once: then their driver is missing, or the profile is the wrong one."""
    name, group, ports, missing = members
    wanted = group.count or len(group.names)
    if not ports and wanted > 1:
        yield fail(None, f"0 of {wanted} {name} ports are present", Action.CONFIG)
    elif len(ports) < group.count:
        yield fail(None, f"{len(ports)} of {wanted} {name} ports are present", Action.REBOOT)
    else:
        for port_name in missing:
            place = group.addresses.get(port_name, port_name)
            yield fail(
                port_name, "is missing" if place == port_name else f"is missing ({place})", Action.REBOOT
            )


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


@check("port-pcie-speed", flickers=True)
def port_pcie_speed(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each NIC's PCIe link has its full speed. Unlike a GPU, a NIC keeps it when idle."""
    for _, group, ports, _ in match_groups(profile, node.network.ports):
        best = max((port.pcie_generation or 0 for port in ports), default=0)
        for port in ports:
            own = port.pcie_generation
            if own and own < group.pcie_generation:
                yield fail(port, f"PCIe Gen{own}, expected Gen{group.pcie_generation}", Action.INSPECT)
            elif own and own < best and not group.pcie_generation:
                yield warn(port, f"PCIe Gen{own}, its peers have Gen{best}", Action.INSPECT)


@check("port-mtu", settles=True, flickers=True)
def port_mtu(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No RoCE port has a smaller MTU than its peers. That fails if it once had more, and else warns."""
    before = {port.location: port.mtu for port in node.last_healthy.ports}
    for members in match_groups(profile, node.network.ports):
        rails = [port for port in members.ports if port.is_active and port.routable_gid]
        largest = max((port.mtu or 0 for port in rails), default=0)
        for port in rails:
            if port.mtu and port.mtu < min(largest, _LARGEST_ROCE_MTU):
                verdict = fail if port.mtu < before.get(port.location, 0) else warn
                yield verdict(
                    port, f"has MTU {port.mtu} on {port.netdev}, its peers {largest}", Action.CONFIG
                )


@check("nic-firmware")
def nic_firmware(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No mlx5 firmware has stopped; its port may still read as active. Unexpected NICs only warn."""
    cards = {port.address.partition(".")[0] for port, _ in expected(node, profile) if port.address}
    for event in events(node, "nic-firmware"):
        matters = not event.variant and (not cards or event.address.partition(".")[0] in cards)
        text = f"NIC {event.variant or 'firmware fault'}"
        if subject_at(node, event.address) != event.address:
            text += f" ({event.address})"
        yield from judged(node, event, text, "reboot" if matters else "warn")


@check("port-flaps")
def port_flaps(
    node: Snapshot,
    profile: Profile,
    *,
    hours: float = setting(3.0, "The window.", least=0.01, most=24),
    fail_count: int = setting(3, "Azure's health agent's limit. Fewer warn."),
) -> Iterator[Finding]:
    """Links do not go down and up between checks."""
    window = hours * HOUR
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
            yield from rising(port, counter, node.increase(port.name, counter, HOUR), HOUR, warn_at, fail_at)


@check("efa")
def efa(
    node: Snapshot, profile: Profile, *, warn_count: int = setting(100, "In an hour. Our choice.")
) -> Iterator[Finding]:
    """An EFA port always reads as active, so its counters speak. They may blame the far end, so they warn."""
    for port, _ in expected(node, profile):
        if port.link_layer == "efa":
            for counter in port.counters:
                yield from rising(port, counter, node.increase(port.name, counter, HOUR), HOUR, warn_count)


@check("roce-gid", settles=True, flickers=True)
def roce_gid(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each Ethernet port has a RoCE v2 GID that is not link-local."""
    for port, group in active(node, profile):
        if group.roce and port.routable_gid is False:
            interface = port.netdev or "its interface"
            yield fail(port, f"has no routable RoCE v2 GID: give {interface} its address", Action.CONFIG)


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
