"""One sweeper for each state folder, and word to systemd."""

import fcntl
import os
import socket
import time
from contextlib import suppress

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.system.files import make_folder
from slurm_gpucheck.system.locations import state_dir


def lock_state_folder(patience: float) -> tuple[int, int]:
    """Returns the open `sweeper.lock`, and `writes.lock`, which each Slurm call inherits.

    The calls of a killed sweeper thus keep that lock until they end, and are waited for.
    """
    try:
        make_folder(state_dir())
        own, writes = (
            os.open(f"{state_dir()}/{name}.lock", os.O_WRONLY | os.O_CREAT, 0o600)
            for name in ("sweeper", "writes")
        )
    except OSError as error:
        raise GpucheckError(
            f"cannot write in {state_dir()}: {error.strerror}; the sweeper runs as root"
        ) from None
    for lock, seconds in ((own, 0.5), (writes, patience)):
        deadline = time.monotonic() + seconds
        while not _try_to_lock(lock):
            if time.monotonic() > deadline:
                raise GpucheckError(f"another sweeper is already running with the state in {state_dir()}")
            time.sleep(0.05)
    return own, writes


def _try_to_lock(file: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def tell_systemd(message: str) -> None:
    path = os.environ.get("NOTIFY_SOCKET")
    if not path:
        return
    address = "\0" + path[1:] if path.startswith("@") else path  # "@" marks an abstract socket
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.sendto(message.encode(errors="replace"), socket.MSG_DONTWAIT, address)
