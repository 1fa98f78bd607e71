"""RDMA ports, data interfaces and bonds. Files of a port that nobody expects are never opened."""

import os
from collections.abc import Callable
from fnmatch import fnmatchcase

from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.snapshot import Interface, Network, Port
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.child import Child, Send
from slurm_gpucheck.system.locations import rooted

_RDMA, _NET = "/sys/class/infiniband", "/sys/class/net"
_SILENCE_SECONDS = 5.0
_COUNTERS = """counters/link_downed counters/symbol_error counters/link_error_recovery
counters/port_rcv_errors counters/local_link_integrity_errors counters/excessive_buffer_overrun_errors
counters/port_xmit_discards hw_counters/local_ack_timeout_err""".split()
_EFA_COUNTERS = """hw_counters/rx_drops hw_counters/retrans_timeout_events hw_counters/rdma_read_wr_err
hw_counters/rdma_write_wr_err hw_counters/unresponsive_remote_events
hw_counters/impaired_remote_conn_events""".split()
_UNROUTABLE_GIDS = ("fe80", "0000:0000:0000:0000:0000:0000", "0000:0000:0000:0000:0000:ffff:a9fe")


def is_named(device: str, number: int, pattern: str) -> bool:
    """`mlx5_0` means port 1; `mlx5_0:2` and `mlx5_0:*` name others."""
    device_pattern, _, port_pattern = pattern.partition(":")
    return fnmatchcase(device, device_pattern) and fnmatchcase(str(number), port_pattern or "1")


def all_ports() -> list[tuple[str, int]]:
    rdma = rooted(_RDMA)
    return [(d, int(n)) for d in sysfs.names(rdma) for n in sysfs.names(f"{rdma}/{d}/ports") if n.isdecimal()]


def expected_ports(profile: Profile) -> list[tuple[str, int]]:
    patterns = [name for group in profile.port_groups.values() for name in group.names]
    ports = all_ports() if patterns else []
    return [port for port in ports if any(is_named(*port, pattern) for pattern in patterns)]


def start(profile: Profile, inventory: bool) -> Callable[[float], Network]:
    """Begins to read, in a child, as a NIC with wedged firmware blocks. Call the result with a deadline."""
    if not (inventory or profile.port_groups or profile.interfaces or profile.bonds):
        return lambda deadline: Network()

    def read(send: Send) -> None:
        for device, number in all_ports() if inventory else expected_ports(profile):
            send(("reading", device))
            send(("port", tuple(_port(device, number, inventory))))
        for name in dict.fromkeys([*profile.interfaces, *profile.bonds, *(_bonds() if inventory else ())]):
            send(("reading", name))
            send(("interface", tuple(_interface(name))))

    child = Child(read)

    def finish(deadline: float) -> Network:
        messages = list(child.messages(deadline, _SILENCE_SECONDS))
        last = next((name for kind, name in reversed(messages) if kind == "reading"), "the NICs")
        cause = "no answer" if child.outcome in ("silent", "late") else child.outcome
        return Network(
            tuple(Port(*values) for kind, values in messages if kind == "port"),
            tuple(Interface(*values) for kind, values in messages if kind == "interface"),
            None if child.outcome == "ended" else f"{last} could not be read: {cause}",
        )

    return finish


def _port(device: str, number: int, inventory: bool) -> Port:
    card = rooted(f"{_RDMA}/{device}")
    folder = f"{card}/ports/{number}"
    layer = (sysfs.text(f"{folder}/link_layer") or "").lower() or None
    layer = layer if layer in ("infiniband", "ethernet", None) else "efa"
    netdev = next(iter(sysfs.names(f"{card}/device/net")[number - 1 :]), None)
    files = _EFA_COUNTERS if layer == "efa" else _COUNTERS
    counters = {os.path.basename(file): sysfs.number(f"{folder}/{file}") for file in files}
    if layer == "ethernet" and netdev:
        counters["carrier_changes"] = sysfs.number(rooted(f"{_NET}/{netdev}/carrier_changes"))
    rate = (sysfs.text(f"{folder}/rate") or "").partition(" ")[0]
    return Port(
        device,
        number,
        state=_state(f"{folder}/state"),
        physical_state=_state(f"{folder}/phys_state"),
        link_layer=layer,
        rate=float(rate) if rate.replace(".", "", 1).isdecimal() else None,
        address=sysfs.link_name(f"{card}/device"),
        pcie_width=_width(f"{card}/device"),
        netdev=netdev,
        routable_gid=_has_routable_gid(folder) if layer == "ethernet" else None,
        counters={name: value for name, value in counters.items() if value is not None},
        firmware=sysfs.text(f"{card}/fw_ver") if inventory else None,
    )


def _state(path: str) -> str | None:
    """`4: ACTIVE` gives ACTIVE."""
    return (sysfs.text(path) or "").rpartition(": ")[2] or None


def _width(pci_folder: str) -> int | None:
    """A virtual function has no link of its own, and reads 0 or 255."""
    width = sysfs.number(f"{pci_folder}/current_link_width")
    return width if width and width <= 32 else None


def _has_routable_gid(folder: str) -> bool | None:
    indices = sysfs.names(f"{folder}/gids")
    for index in indices:
        gid = sysfs.text(f"{folder}/gids/{index}")
        routable = gid and not gid.startswith(_UNROUTABLE_GIDS)
        if routable and sysfs.text(f"{folder}/gid_attrs/types/{index}") == "RoCE v2":
            return True
    return False if indices else None


def _bonds() -> list[str]:
    return [name for name in sysfs.names(rooted(_NET)) if os.path.isdir(rooted(f"{_NET}/{name}/bonding"))]


def _interface(name: str) -> Interface:
    folder = rooted(f"{_NET}/{name}")
    members = {member: _is_up(member) for member in (sysfs.text(f"{folder}/bonding/slaves") or "").split()}
    changes = sysfs.number(f"{folder}/carrier_changes")
    return Interface(name, os.path.isdir(folder), _is_up(name), changes, members)


def _is_up(name: str) -> bool:
    """Some drivers leave operstate at `unknown`; then the carrier tells."""
    folder = rooted(f"{_NET}/{name}")
    if sysfs.text(f"{folder}/bonding_slave/mii_status") not in (None, "up"):
        return False
    state = sysfs.text(f"{folder}/operstate")
    return state == "up" or (state == "unknown" and sysfs.number(f"{folder}/carrier") == 1)
