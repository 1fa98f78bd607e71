"""One side of a pair's rail probes: datagrams between all their NICs, and where they arrive."""

import itertools
import select
import socket
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.deep.cluster.addresses import Nic
from slurm_gpucheck.deep.cluster.rendezvous import Rendezvous
from slurm_gpucheck.remote.task import Task

SECONDS = 30
SMALL, FULL = "small", "full"
_IP_PKTINFO, _IP_MTU_DISCOVER, _DONT_FRAGMENT = 8, 10, 2
_PKTINFO = struct.Struct("i4s4s")
_HEADER_BYTES = 28
_TURNS, _WAIT_SECONDS = (0, 1) * 3, 0.25


class Arrival(NamedTuple):
    source: int  # the link that it was sent from
    target: int  # the link that it was addressed to
    size: str  # SMALL, or FULL for the link's MTU
    interface: str  # on which it came in


@dataclass(frozen=True)
class ProbeRails(Task[list[Arrival]]):
    rendezvous: Rendezvous
    links: Sequence[tuple[Nic, Nic]]

    def run(self, config: Config) -> list[Arrival]:
        """What reached this node."""
        arrived: set[Arrival] = set()
        place = self.rendezvous.place
        with self.rendezvous.connect(SECONDS) as channel, socket.socket(type=socket.SOCK_DGRAM) as udp:
            udp.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, 1)
            udp.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _DONT_FRAGMENT)
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            udp.bind(("", self.rendezvous.port + place))
            udp.setblocking(False)
            # In turns: one side's ARP requests would teach the other the right answers, and hide a flux.
            for sender in _TURNS:
                channel.wait_for_all()
                if sender == place:
                    self._send_all(udp, place)
                arrived.update(self._receive(udp))
        return sorted(arrived)

    def _receive(self, udp: socket.socket) -> Iterator[Arrival]:
        until = time.monotonic() + _WAIT_SECONDS
        while select.select([udp], [], [], max(0, until - time.monotonic()))[0]:
            data, control, _, _ = udp.recvmsg(256, socket.CMSG_SPACE(_PKTINFO.size))
            words = data.decode(errors="replace").split()
            if words[:1] == [self.rendezvous.token]:
                interface = socket.if_indextoname(_PKTINFO.unpack(control[0][2])[0])
                yield Arrival(int(words[1]), int(words[2]), words[3], interface)

    def _send_all(self, udp: socket.socket, place: int) -> None:
        """A rail's own probes go first: those that wait for an ARP answer use up the socket's buffer."""
        routes = itertools.product(range(len(self.links)), repeat=2)
        for source, target in sorted(routes, key=lambda route: route[0] != route[1]):
            own, peer = self.links[source][place], self.links[target][1 - place]
            lengths = {SMALL: 0}
            if source == target:
                lengths[FULL] = min(own.mtu, peer.mtu) - _HEADER_BYTES
            for size, length in lengths.items():
                text = f"{self.rendezvous.token} {source} {target} {size}".ljust(length)
                _send(udp, text, own, (peer.address, self.rendezvous.port + 1 - place))


def _send(udp: socket.socket, text: str, nic: Nic, to: tuple[str, int]) -> None:
    """Out of that very NIC, as RDMA does."""
    source = _PKTINFO.pack(socket.if_nametoindex(nic.name), socket.inet_aton(nic.address), bytes(4))
    with suppress(OSError):  # no route is a result
        udp.sendmsg([text.encode()], [(socket.IPPROTO_IP, _IP_PKTINFO, source)], 0, to)
