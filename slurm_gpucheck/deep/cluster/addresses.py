"""This node's IPv4 interfaces as the kernel has them, with what decides where their traffic goes."""

import ipaddress
import json
import os
import shutil
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.system import process, sysfs

SYSCTLS = ("arp_ignore", "arp_filter", "arp_announce", "rp_filter")
_ARPHRD_INFINIBAND = 32
_NO_FABRIC = "docker* br-* virbr* cni* cali* flannel* podman* tun* tap* wg* tailscale* usb* enx*".split()


class Nic(NamedTuple):
    name: str
    address: str
    subnet: str
    mtu: int
    ethernet: bool = True
    management: bool = False  # it has the address of the host's name
    sysctls: dict[str, int] = {}  # in effect: the larger of its own and that of `all`
    leaves_by: str = ""  # the interface that its address's traffic to its subnet takes


def read(globs: Sequence[str]) -> list[Nic]:
    """Those that are up. With no globs, all but containers', tunnels' and the BMC's."""
    host_address = ""
    with suppress(OSError):
        host_address = socket.gethostbyname(os.uname().nodename)
    links = _ip("-4", "address", "show")
    taken = {entry["local"] for link in links for entry in link["addr_info"]}
    nics = []
    for link in links:
        name = link["ifname"]
        entry = next((entry for entry in link["addr_info"] if _is_routable(entry)), None)
        wanted = _fits(name, globs) if globs else not _fits(name, _NO_FABRIC)
        if not wanted or not entry or "LOWER_UP" not in link["flags"]:
            continue
        address = ipaddress.ip_interface(f"{entry['local']}/{entry['prefixlen']}")
        neighbour = next((str(host) for host in address.network.hosts() if str(host) not in taken), None)
        route = _ip("route", "get", neighbour, "from", str(address.ip), needed=False) if neighbour else []
        nics.append(
            Nic(
                name=name,
                address=str(address.ip),
                subnet=str(address.network),
                mtu=link["mtu"],
                ethernet=sysfs.number(f"/sys/class/net/{name}/type") != _ARPHRD_INFINIBAND,
                management=str(address.ip) == host_address,
                sysctls={key: max(_sysctl("all", key), _sysctl(name, key)) for key in SYSCTLS},
                leaves_by=route[0]["dev"] if route else name,
            )
        )
    return nics


def _is_routable(entry: Mapping[str, str]) -> bool:
    return entry["scope"] == "global" and not entry["local"].startswith("169.254.")


def _fits(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def _sysctl(interface: str, key: str) -> int:
    return sysfs.number(f"/proc/sys/net/ipv4/conf/{interface}/{key}") or 0


def _ip(*words: str, needed: bool = True) -> list[Any]:
    if not (program := shutil.which("ip", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin:/usr/bin")):
        raise GpucheckError("`ip` was not found: install iproute2")
    ended = process.run([program, "-json", *words], 10)
    if ended.code != 0 and needed:
        raise GpucheckError(f"ip {' '.join(words)} failed: {ended.why}")
    return [row for row in json.loads(ended.output) if row] if ended.code == 0 else []
