"""This node's RDMA ports that carry jobs' traffic, with what a test needs to use each."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.snapshot import Gpu, Port, Snapshot
from slurm_gpucheck.probes import port_groups
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted

_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_IPV4_GID = "0000:0000:0000:0000:0000:ffff:"
_UNROUTABLE_GIDS = ("fe80", "0000:0000:0000:0000:0000:0000", f"{_IPV4_GID}a9fe")  # the last is 169.254
_FULL_MEMBER = 0x8000  # the other bits of a P_Key name its partition


class Rail(NamedTuple):
    """An active RDMA port that takes reliable connections, which EFA does not."""

    name: str
    device: str
    number: int
    rate: float = 0
    address: str = ""  # on the PCI bus
    netdev: str = ""  # empty on InfiniBand
    gid: int | None = None  # its index, on RoCE
    pkeys: Mapping[int, int] = {}  # by index, on InfiniBand
    gpu: str = ""  # the UUID of one behind the same PCIe switch, where GPUDirect can work


def working_ports(node: Snapshot, profile: Profile) -> list[Port]:
    """The profile's, else the fastest kind: the slower ones are for storage and management.

    An Ethernet port is ACTIVE whether or not the site runs RoCE, so it must have an address too.
    """
    ports: Sequence[Port] = node.network.ports
    if profile.port_groups:
        ports = port_groups.expected_ports(profile, ports)
    working = [p for p in ports if p.is_active and p.routable_gid is not False and not p.management]
    if profile.port_groups:
        return working
    fastest = max((port.rate or 0 for port in working), default=0)
    return [port for port in working if (port.rate or 0) == fastest]


def rail(port: Port, node: Snapshot, gpus: Sequence[Gpu]) -> Rail:
    folder = rooted(f"/sys/class/infiniband/{port.device}/ports/{port.number}")
    has_peermem = not {"nvidia_peermem", "nv_peer_mem"}.isdisjoint(node.host.modules)
    found = Rail(port.name, port.device, port.number, port.rate or 0, port.address or "")
    if has_peermem:
        found = found._replace(gpu=_gpu_beside(found.address, gpus))
    if port.link_layer == "ethernet":
        return found._replace(netdev=port.netdev or "", gid=_routable_gid(folder))
    return found._replace(pkeys=_pkeys(folder))


def pkey_indices(ends: Sequence[Rail]) -> list[int]:
    """Each end's index of the first partition in which they can talk, which two limited members cannot."""
    for key in ends[0].pkeys.values():
        partition = key & ~_FULL_MEMBER
        indices = [index for end in ends if (index := _index_of(partition, end)) is not None]
        if len(indices) < len(ends):
            continue
        if any(end.pkeys[index] & _FULL_MEMBER for end, index in zip(ends, indices, strict=True)):
            return indices
    return [0] * len(ends)


def full_member_index(rails: Sequence[Rail]) -> int:
    """The first P_Key index at which all of a node's ports are full members, or else 0."""
    tables = [rail.pkeys for rail in rails if rail.pkeys]
    usable = (
        index for table in tables for index in table if all(t.get(index, 0) & _FULL_MEMBER for t in tables)
    )
    return next(usable, 0)


def _index_of(partition: int, rail: Rail) -> int | None:
    by_key = {key: index for index, key in reversed(list(rail.pkeys.items()))}
    return by_key.get(partition | _FULL_MEMBER, by_key.get(partition))


def _pkeys(folder: str) -> dict[int, int]:
    texts = {index: sysfs.text(f"{folder}/pkeys/{index}") or "" for index in sysfs.names(f"{folder}/pkeys")}
    keys = {int(index): int(text, 16) for index, text in texts.items() if re.fullmatch("0x[0-9a-f]+", text)}
    return {index: key for index, key in keys.items() if key & ~_FULL_MEMBER}


def _routable_gid(folder: str) -> int | None:
    """The index of a RoCE v2 GID: an IPv4 one where there is one."""
    usable = {}
    for index in sysfs.names(f"{folder}/gids"):
        gid = sysfs.text(f"{folder}/gids/{index}")
        is_routable = gid and not gid.startswith(_UNROUTABLE_GIDS)
        if gid and is_routable and sysfs.text(f"{folder}/gid_attrs/types/{index}") == "RoCE v2":
            usable[int(index)] = gid
    ipv4 = [index for index, gid in usable.items() if gid.startswith(_IPV4_GID)]
    return min(ipv4 or usable, default=None)


def _gpu_beside(address: str, gpus: Sequence[Gpu]) -> str:
    """Through the CPU, GPUDirect is slower than host memory. A flat virtual bus pairs nothing."""
    bridges = _bridges_above(address)
    shared = {gpu.uuid or "": len(bridges & _bridges_above(gpu.address)) for gpu in gpus}
    nearest = max(shared, key=lambda uuid: shared[uuid], default="")
    return nearest if shared.get(nearest) else ""


def _bridges_above(address: str) -> set[str]:
    path = os.path.realpath(rooted(f"/sys/bus/pci/devices/{address}"))
    return {part for part in os.path.dirname(path).split("/") if _PCI_ADDRESS.fullmatch(part)}
