"""One side of a pair's rail probes: datagrams between all their NICs, and where they arrive."""

import itertools
import select
import socket
import struct
import time
from contextlib import suppress
from typing import Any

from slurm_gpucheck.config import Config
from slurm_gpucheck.deep.fabric.addresses import Nic
from slurm_gpucheck.deep.fabric.rendezvous import Party

_IP_PKTINFO, _IP_MTU_DISCOVER, _DONT_FRAGMENT = 8, 10, 2
_PKTINFO = struct.Struct("i4s4s")
_HEADERS = 28
_TURNS, _WAIT_SECONDS = (0, 1) * 3, 0.25


def probe(config: Config, party: list[Any], links: list[list[Any]]) -> list[tuple[int, int, str, str]]:
    """What reached this node: the sender's link, the addressed link, `small` or `full`, and the interface."""
    pair = Party(*party)
    own, peer = ([Nic(*ends[place]) for ends in links] for place in (pair.place, 1 - pair.place))
    arrived = set()
    with pair.meet(30) as meeting, socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, 1)
        udp.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _DONT_FRAGMENT)
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        udp.bind(("", pair.port + pair.place))
        udp.setblocking(False)
        # In turns: one side's ARP requests would teach the other the right answers, and hide a flux.
        for sender in _TURNS:
            meeting.exchange()
            if sender == pair.place:
                _send_all(udp, pair, own, peer)
            until = time.monotonic() + _WAIT_SECONDS
            while select.select([udp], [], [], max(0, until - time.monotonic()))[0]:
                data, control, _, _ = udp.recvmsg(256, socket.CMSG_SPACE(_PKTINFO.size))
                words = data.decode(errors="replace").split()
                if words[:1] == [pair.token]:
                    interface = socket.if_indextoname(_PKTINFO.unpack(control[0][2])[0])
                    arrived.add((int(words[1]), int(words[2]), words[3], interface))
    return sorted(arrived)


def _send_all(udp: socket.socket, pair: Party, own: list[Nic], peer: list[Nic]) -> None:
    """A rail's own probes go first: those that wait for an ARP answer use up the socket's buffer."""
    for source, target in sorted(itertools.product(range(len(own)), repeat=2), key=lambda p: p[0] != p[1]):
        full = min(own[source].mtu, peer[target].mtu) - _HEADERS
        for kind, size in (("small", 0), ("full", full))[: 1 + (source == target)]:
            text = f"{pair.token} {source} {target} {kind}".ljust(size)
            _send(udp, text, own[source], (peer[target].address, pair.port + 1 - pair.place))


def _send(udp: socket.socket, text: str, nic: Nic, to: tuple[str, int]) -> None:
    """Out of that very NIC, as RDMA does."""
    source = _PKTINFO.pack(socket.if_nametoindex(nic.name), socket.inet_aton(nic.address), bytes(4))
    with suppress(OSError):  # no route is a result
        udp.sendmsg([text.encode()], [(socket.IPPROTO_IP, _IP_PKTINFO, source)], 0, to)
