"""RDMA ports, data interfaces and bonds."""

import os
from collections.abc import Callable

from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.snapshot import Interface, Network, Port
from slurm_gpucheck.probes import pci, port_groups
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.child import Child, Send
from slurm_gpucheck.system.locations import rooted

_RDMA, _NET = "/sys/class/infiniband", "/sys/class/net"
_SILENCE_SECONDS = 5.0
_COUNTERS = (
    "counters/link_downed",
    "counters/symbol_error",
    "counters/link_error_recovery",
    "counters/port_rcv_errors",
    "counters/local_link_integrity_errors",
    "counters/excessive_buffer_overrun_errors",
    "counters/port_xmit_discards",
    "hw_counters/local_ack_timeout_err",
)
_EFA_COUNTERS = (
    "hw_counters/rx_drops",
    "hw_counters/retrans_timeout_events",
    "hw_counters/rdma_read_wr_err",
    "hw_counters/rdma_write_wr_err",
    "hw_counters/unresponsive_remote_events",
    "hw_counters/impaired_remote_conn_events",
)
_UNROUTABLE_GIDS = ("fe80", "0000:0000:0000:0000:0000:0000", "0000:0000:0000:0000:0000:ffff:a9fe")
_MANAGEMENT_GBITS = 100  # the rate of the ports that manage a B200 board's switches


def listed_ports() -> list[Port]:
    """Each port's name and address, which cost the NIC no work."""
    rdma = rooted(_RDMA)
    return [
        Port(device, int(number), address=sysfs.link_name(f"{rdma}/{device}/device"))
        for device in sysfs.names(rdma)
        for number in sysfs.names(f"{rdma}/{device}/ports")
        if number.isdecimal()
    ]


def start(profile: Profile, inventory: bool) -> Callable[[float], Network]:
    """Begins to read, in a child, as a NIC with wedged firmware blocks. Call the result with a deadline.

    With a profile, the ports that it does not mention are left alone while those that it does are well.
    """
    read_all = inventory or not profile.name
    has_ports = profile.port_groups or (read_all and sysfs.names(rooted(_RDMA)))
    if not (inventory or has_ports or profile.interfaces or profile.bonds):
        return lambda deadline: Network()

    def read(send: Send) -> None:
        def read_port(listed: Port) -> Port:
            send(("reading", listed.device))
            port = _port(listed, inventory)
            send(("port", tuple(port)))
            return port

        ports = listed_ports()
        wanted = [port for port in ports if read_all or port_groups.is_mentioned(profile, port)]
        if port_groups.needs_other_ports(profile, [read_port(port) for port in wanted]):
            for port in ports:
                if port not in wanted:
                    read_port(port)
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
            pci.count_nics() if inventory else {},
        )

    return finish


def _port(listed: Port, inventory: bool) -> Port:
    card = rooted(f"{_RDMA}/{listed.device}")
    folder = f"{card}/ports/{listed.number}"
    layer = (sysfs.text(f"{folder}/link_layer") or "").lower() or None
    port = listed._replace(
        state=_state(f"{folder}/state"),
        physical_state=_state(f"{folder}/phys_state"),
        link_layer=layer if layer in ("infiniband", "ethernet", None) else "efa",
        rate=sysfs.leading_number(f"{folder}/rate"),
        pcie_width=pci.link_width(f"{card}/device"),
        pcie_generation=pci.link_generation(f"{card}/device"),
        netdev=_netdev(card, listed.number, layer),
        virtual_function=os.path.lexists(f"{card}/device/physfn"),
        firmware=sysfs.text(f"{card}/fw_ver") if inventory else None,
    )
    if _manages_switches(port, inventory):  # asking these for counters fills the kernel's log with errors
        return port._replace(management=True)
    if layer == "ethernet":
        mtu = sysfs.number(rooted(f"{_NET}/{port.netdev}/mtu"))
        port = port._replace(routable_gid=_has_routable_gid(folder), mtu=mtu)
    return port if port.physical_state == "Disabled" else port._replace(counters=_counters(port, folder))


def _netdev(card: str, number: int, layer: str | None) -> str | None:
    """An Ethernet port's first GID names its interface, also for a bond or Soft-RoCE."""
    of_gid = sysfs.text(f"{card}/ports/{number}/gid_attrs/ndevs/0") if layer == "ethernet" else None
    return of_gid or next(iter(sysfs.names(f"{card}/device/net")[number - 1 :]), None)


def _counters(port: Port, folder: str) -> dict[str, int]:
    files = _EFA_COUNTERS if port.link_layer == "efa" else _COUNTERS
    counters = {os.path.basename(file): sysfs.number(f"{folder}/{file}") for file in files}
    if port.link_layer == "ethernet":
        counters["carrier_changes"] = sysfs.number(rooted(f"{_NET}/{port.netdev}/carrier_changes"))
        if counters["link_downed"] is None:  # Soft-RoCE keeps it here
            counters["link_downed"] = sysfs.number(f"{folder}/hw_counters/link_downed")
    return {name: value for name, value in counters.items() if value is not None}


def _manages_switches(port: Port, inventory: bool) -> bool:
    """The card's product data tells. That is slow to read, so a hook asks only a card of four functions."""
    if port.link_layer != "infiniband" or not port.address or (port.rate or 0) > _MANAGEMENT_GBITS:
        return False
    card = rooted(f"{pci.DEVICES}/{port.address}")
    if not inventory and not os.path.exists(f"{card[:-1]}3"):
        return False
    return "SW_MNG" in (sysfs.text(f"{card}/vpd", 1024) or "")


def _state(path: str) -> str | None:
    """`4: ACTIVE` gives ACTIVE."""
    return (sysfs.text(path) or "").rpartition(": ")[2] or None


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
