"""The kernel's counters for each TCP socket, through sock_diag(7). Any user may read them."""

import ipaddress
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_ERROR, _DONE = 2, 3
_ESTABLISHED, _CONNECTING, _LISTENING = 1, 2, 10
_TCP_INFO = 2
_MESSAGE_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBBxI48x")
# struct inet_diag_msg: family, state, the local port, both addresses and the inode.
_SOCKET = struct.Struct("=BB2x2s2x16s16s28xI")
_ATTRIBUTE_HEADER = struct.Struct("=HH")
# struct tcp_info: retransmissions of the oldest unacknowledged segment, bytes acknowledged and received.
_INFO = struct.Struct("=2xB117xQQ")
_UNANSWERED_RETRIES = 3


class TcpSocket(NamedTuple):
    state: int
    local_address: str
    local_port: int
    remote_address: str
    retries: int = 0
    sent_bytes: int = 0
    received_bytes: int = 0

    @property
    def established(self) -> bool:
        return self.state == _ESTABLISHED

    @property
    def listens(self) -> bool:
        return self.state == _LISTENING

    @property
    def unanswered(self) -> bool:
        """The other host's kernel does not reply. A peer that merely reads nothing still acknowledges."""
        return not self.listens and self.retries >= _UNANSWERED_RETRIES


def tcp_sockets() -> dict[int, TcpSocket] | None:
    """By inode. None if the kernel does not tell."""
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as link:
            link.settimeout(2)
            found = dict(map(_parse, _dump(link, socket.AF_INET)))
            if socket.has_ipv6:
                found.update(map(_parse, _dump(link, socket.AF_INET6)))
            return found
    except OSError:
        return None


def _dump(link: socket.socket, family: int) -> Iterator[bytes]:
    states = (1 << _ESTABLISHED) | (1 << _CONNECTING) | (1 << _LISTENING)
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << (_TCP_INFO - 1), states)
    length = _MESSAGE_HEADER.size + len(request)
    link.send(_MESSAGE_HEADER.pack(length, _BY_FAMILY, _DUMP_REQUEST, 0, 0) + request)
    while True:
        data, start = link.recv(1 << 16), 0
        while start < len(data):
            length, kind = _MESSAGE_HEADER.unpack_from(data, start)[:2]
            body = data[start + _MESSAGE_HEADER.size : start + length]
            if kind in (_ERROR, _DONE):
                if any(body[:4]) and family == socket.AF_INET:
                    raise OSError("sock_diag refused the request")
                return
            yield body
            start += _aligned(length)


def _parse(body: bytes) -> tuple[int, TcpSocket]:
    family, state, port, local, remote, inode = _SOCKET.unpack_from(body)
    counters: tuple[int, ...] = ()
    start = _SOCKET.size
    while start < len(body):
        length, kind = _ATTRIBUTE_HEADER.unpack_from(body, start)
        if kind == _TCP_INFO and length >= _ATTRIBUTE_HEADER.size + _INFO.size:
            counters = _INFO.unpack_from(body, start + _ATTRIBUTE_HEADER.size)
        start += _aligned(length)
    ends = _address(family, local), int.from_bytes(port, "big"), _address(family, remote)
    return inode, TcpSocket(state, *ends, *counters)


def _address(family: int, packed: bytes) -> str:
    if family == socket.AF_INET:
        return str(ipaddress.IPv4Address(packed[:4]))
    address = ipaddress.IPv6Address(packed)
    return str(address.ipv4_mapped or address)


def _aligned(length: int) -> int:
    return (length + 3) // 4 * 4
