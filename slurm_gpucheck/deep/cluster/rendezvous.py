"""The nodes of one test, and a small TCP rendezvous that keeps them in step."""

import json
import resource
import socket
import time
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple, TypeVar

from slurm_gpucheck.remote.task import PartnerError
from slurm_gpucheck.system.locations import node_name

PORTS_PER_TEST = 8
ARRIVAL_SECONDS = 40.0
T = TypeVar("T")
_MAX_LINE = 1 << 24


class Rendezvous(NamedTuple):
    """Where the nodes of one test meet."""

    nodes: list[str]
    hosts: list[str]  # their host names
    port: int  # the first of PORTS_PER_TEST
    token: str  # tells this test's connections from strays

    @property
    def place(self) -> int:
        return self.nodes.index(node_name())

    def connect(self, seconds: float) -> "Channel":
        """`seconds` is the longest wait between two exchanges."""
        return Channel((self.hosts[0], self.port), self.token, self.place, len(self.nodes), seconds)


class Channel(ExitStack):
    """Connects each member to member 0, which listens at `at`. With `own_address`, only that one is used."""

    def __init__(
        self,
        at: tuple[str, int],
        token: str,
        place: int,
        size: int,
        seconds: float,
        own_address: str = "",
        arrival_seconds: float = ARRIVAL_SECONDS,
    ) -> None:
        super().__init__()
        self.place, self._seconds = place, seconds
        self._peers: dict[int, IO[str]] = {}
        deadline = time.monotonic() + arrival_seconds
        try:
            if place:
                self._call(at, own_address, token, deadline)
            elif size > 1:
                self._receive_all((own_address, at[1]), token, size, deadline)
        except OSError as error:
            self.close()
            raise PartnerError(f"no contact with a partner at {at[0]} port {at[1]}: {error}") from None

    def _lines(self, connection: socket.socket) -> IO[str]:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        lines = self.enter_context(connection).makefile("rw", encoding="utf-8", errors="replace")
        self.callback(_close_quietly, lines)
        return lines

    def _call(self, at: tuple[str, int], own: str, token: str, deadline: float) -> None:
        while True:
            try:
                connection = socket.create_connection(at, 3, (own, 0) if own else None)
                break
            except OSError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
        connection.settimeout(self._seconds + ARRIVAL_SECONDS)
        self._peers[0] = self._lines(connection)
        print(token, self.place, file=self._peers[0], flush=True)

    def _receive_all(self, at: tuple[str, int], token: str, size: int, deadline: float) -> None:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        with socket.create_server(at, backlog=size) as server:
            while len(self._peers) < size - 1:
                server.settimeout(max(0.01, deadline - time.monotonic()))
                connection = server.accept()[0]
                connection.settimeout(3)
                lines = self._lines(connection)
                with suppress(OSError):
                    word, _, place = lines.readline(100).strip().partition(" ")
                    if word == token:
                        connection.settimeout(self._seconds)
                        self._peers[int(place)] = lines

    def wait_for_all(self) -> None:
        self.exchange(None)

    def exchange(self, value: T) -> list[T]:
        """Waits for all members, and returns each one's value, which is a plain one that JSON keeps."""
        try:
            if self.place:
                print(json.dumps(value), file=self._peers[0], flush=True)
                return list(json.loads(self._peers[0].readline(_MAX_LINE)))
            values = [value, *(json.loads(self._peers[n].readline(_MAX_LINE)) for n in sorted(self._peers))]
            everything = json.dumps(values)
            for lines in self._peers.values():
                print(everything, file=lines, flush=True)
            return values
        except (OSError, ValueError):
            raise PartnerError("a partner left the test, or fell silent") from None


def _close_quietly(lines: IO[str]) -> None:
    with suppress(OSError):
        lines.close()
