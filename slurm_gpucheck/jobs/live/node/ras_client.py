"""Asking the NCCL RAS service of one job on this node."""

import socket
import time
from collections.abc import Sequence

from slurm_gpucheck.jobs.live import ras
from slurm_gpucheck.jobs.live.node import proc
from slurm_gpucheck.jobs.live.node.ranks import Rank
from slurm_gpucheck.jobs.live.node.sockets import tcp_sockets
from slurm_gpucheck.model.errors import GpucheckError

_DEFAULT_PORT = 28028
_MAX_REPORT_BYTES = 8 << 20
_LOOPBACKS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_PAUSE_SECONDS = 0.5


def ask_twice(ranks: Sequence[Rank], seconds: float) -> ras.RasReport:
    """What two queries agree on. A clean first report needs no second."""
    deadline, address = time.monotonic() + seconds, own_address(ranks)
    first = _query(address, deadline)
    if not first.behind:
        return first
    time.sleep(_PAUSE_SECONDS)
    return first.confirmed_by(_query(address, deadline))


def own_address(ranks: Sequence[Rank]) -> tuple[str, int]:
    """Where the job's own ranks listen, as the kernel tells it.

    The host in NCCL_RAS_ADDR is a user's text, so it is never looked up or dialled. Jobs of one user share
    the port, and a query must not reach another job.
    """
    environment = ranks[0].main.environment if ranks else {}
    if environment.get("NCCL_RAS_ENABLE") == "0":
        raise GpucheckError("the job has switched it off")
    port_text = environment.get("NCCL_RAS_ADDR", "").rpartition(":")[2]
    port = int(port_text) if port_text.isascii() and port_text.isdigit() else _DEFAULT_PORT
    sockets = tcp_sockets() or {}
    listeners = {inode: each for inode, each in sockets.items() if each.listens and each.local_port == port}
    own = {
        inode for rank in ranks for each in rank.launched.family() for inode in proc.socket_inodes(each.pid)
    }
    if own.isdisjoint(listeners):
        raise GpucheckError(f"no rank of the job listens on port {port}")
    if not own.issuperset(listeners):
        raise GpucheckError(f"another job listens on port {port} too")
    address = next(iter(listeners.values())).local_address
    return _LOOPBACKS.get(address, address), port


def _query(address: tuple[str, int], deadline: float) -> ras.RasReport:
    """In text, which every version speaks. The server drops a client that closes its half."""
    try:
        with socket.create_connection(address, _left(deadline)) as server:
            patience = max(1, int(_left(deadline) / 3))
            for command in ("CLIENT PROTOCOL 2", f"TIMEOUT {patience}"):
                server.sendall(f"{command}\n".encode())
                if not _receive(server, deadline, until=b"\n").startswith((b"SERVER PROTOCOL", b"OK")):
                    raise GpucheckError(f"what listens on port {address[1]} is not NCCL")
            server.sendall(b"VERBOSE STATUS\n")
            return ras.parse(_receive(server, deadline).decode(errors="replace"))
    except TimeoutError:
        raise GpucheckError("it gave no answer in time") from None
    except OSError as error:
        raise GpucheckError(f"it could not be reached: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise GpucheckError("its report could not be read") from None


def _receive(server: socket.socket, deadline: float, until: bytes | None = None) -> bytes:
    """Up to the end of the connection, or of a line."""
    received = bytearray()
    while until is None or not received.endswith(until):
        server.settimeout(_left(deadline))
        chunk = server.recv(1 << 16)
        if not chunk:
            break
        received += chunk
        if len(received) > _MAX_REPORT_BYTES:
            raise GpucheckError(f"its report is larger than {_MAX_REPORT_BYTES >> 20} MiB")
    return bytes(received)


def _left(deadline: float) -> float:
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise TimeoutError
    return seconds
