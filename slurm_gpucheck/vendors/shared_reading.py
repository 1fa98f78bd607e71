"""Prologs that start together share one reading of the GPUs, as a GPU answers them one by one.

A prolog takes another's reading only if that began after the prolog itself did. So it is never staler than
one of its own could have been.
"""

import fcntl
import marshal
import os
import time
from collections.abc import Callable, Set

from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.child import Send
from slurm_gpucheck.system.locations import node_state_dir

_FILE = "gpu-reading"  # of the node's state; it is of use for a moment
_VERSION = 1
_PATIENCE_SECONDS = 1.0  # then the other prolog may be stuck in the driver, which we must see for ourselves
_POLL_SECONDS = 0.004
_OWNER_ONLY = 0o600

Read = Callable[[Send, Set[str]], None]  # it is given the addresses of the GPUs that it may skim


def read_or_share(read: Read, send: Send, skimmed: Set[str], since: float, sign_of_life: object) -> None:
    """Sends the messages of a reading that began after `since`, on the monotonic clock.

    While it waits for one, it keeps sending `sign_of_life`.
    """
    path, view = f"{node_state_dir()}/{_FILE}", _view()
    try:
        lock = os.open(f"{path}.lock", os.O_WRONLY | os.O_CREAT, _OWNER_ONLY)
    except OSError:
        read(send, skimmed)
        return
    try:
        patience = time.monotonic() + _PATIENCE_SECONDS
        may_skim = skimmed
        while True:
            is_our_turn = _try_to_lock(lock)
            if messages := _saved(path, view, skimmed, since):
                for message in messages:
                    send(message)
                return
            if is_our_turn or time.monotonic() > patience:
                break
            may_skim = frozenset()  # others are likely to wait too, for other GPUs
            send(sign_of_life)
            time.sleep(_POLL_SECONDS)
        _read_and_save(read, send, may_skim, path, view)
    finally:
        os.close(lock)


def _view() -> str:
    """The boot, which the clock counts from, and the cgroup, which can hide GPUs."""
    return f"{_VERSION} {sysfs.text('/proc/sys/kernel/random/boot_id')} {sysfs.text('/proc/self/cgroup')}"


def _try_to_lock(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # a file system with no locks
        return True
    return True


def _saved(path: str, view: str, skimmed: Set[str], since: float) -> list[object]:
    """Empty unless the saved reading is as good as one of our own."""
    try:
        with open(path, "rb") as file:
            their_view, began, they_skimmed, messages = marshal.loads(file.read())
        is_as_good = their_view == view and since <= began <= time.monotonic() and they_skimmed <= skimmed
        return list(marshal.loads(messages)) if is_as_good else []
    except (OSError, EOFError, TypeError, ValueError):
        return []


def _read_and_save(read: Read, send: Send, skimmed: Set[str], path: str, view: str) -> None:
    began, messages = time.monotonic(), []

    def send_and_keep(message: object) -> None:
        send(message)
        messages.append(message)

    read(send_and_keep, skimmed)
    partial = f"{path}.{os.getpid()}.partial"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, _OWNER_ONLY), "wb") as file:
            file.write(marshal.dumps((view, began, set(skimmed), marshal.dumps(messages))))
        os.replace(partial, path)
    except OSError:  # the others then read for themselves
        if os.path.lexists(partial):
            os.unlink(partial)
