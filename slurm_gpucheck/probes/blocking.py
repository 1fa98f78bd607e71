"""Readings that may never return, all at once: one child, with a thread for each.

A thread that waits for a dead file server may outlive SIGKILL. It holds a lock while it lives, and no later
check starts the same reading while that lock is held, so such processes never pile up.
"""

import _thread
import fcntl
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from slurm_gpucheck.system.child import Child, Send
from slurm_gpucheck.system.files import make_folder

SECONDS = 5.0
HUNG = f"does not answer in {SECONDS:g} s"
_LEAST_WAIT_SECONDS = 0.3  # for a lock whose holder has not yet stamped it
_NOT_RUNNING = (0, 0)  # as a lock's time stamps

Readings = Mapping[str, Callable[[], Any]]
Answers = tuple[dict[str, Any], dict[str, str]]


def start(readings: Readings, lock_folder: str, seconds: float = SECONDS) -> Callable[[float], Answers]:
    """Call the result with a deadline. It gives the values, and for each other reading HUNG or an error."""
    if not readings:
        return lambda deadline: ({}, {})
    limit = time.monotonic() + seconds
    child = Child(lambda send: _read_all(readings, lock_folder, seconds, send))

    def finish(deadline: float) -> Answers:
        values, problems, began = {}, {}, set()
        for name, kind, value in child.messages(min(limit, deadline)):
            if kind == "began":
                began.add(name)
            elif kind == "value":
                values[name] = value
            else:
                problems[name] = value
        had_its_time = child.outcome == "late" and limit <= deadline
        for name in readings.keys() - values.keys() - problems.keys():
            problems[name] = HUNG if had_its_time and name in began else f"was not read ({child.outcome})"
        return values, problems

    return finish


def _read_all(readings: Readings, lock_folder: str, seconds: float, send: Send) -> None:
    sending = _thread.allocate_lock()  # the threading module is slow to import

    def tell(*message: object) -> None:
        with sending:
            send(message)

    def read(name: str, running: _thread.LockType) -> None:
        try:
            tell(name, "began", None)
            tell(name, "value", _one_at_a_time(readings[name], _open_lock(lock_folder, name), seconds))
        except _StillStuckError:
            tell(name, "problem", HUNG)
        except Exception as error:
            tell(name, "problem", f"could not be read: {error}")
        finally:
            running.release()

    threads = {name: _thread.allocate_lock() for name in readings}
    for name, running in threads.items():
        running.acquire()
        _thread.start_new_thread(read, (name, running))
    for running in threads.values():
        running.acquire()


class _StillStuckError(Exception):
    """An earlier check's reading has not returned."""


def _open_lock(folder: str, name: str) -> int | None:
    file_name = name.replace("%", "%25").replace("/", "%2f")[-200:]
    try:
        make_folder(folder)
        return os.open(f"{folder}/{file_name}", os.O_WRONLY | os.O_CREAT, 0o600)
    except OSError:  # a full disk, or a user who may not write there
        return None


def _one_at_a_time(reading: Callable[[], Any], lock: int | None, seconds: float) -> Any:
    if lock is None:
        return reading()
    try:
        _take(lock, seconds)
        os.utime(lock)
        try:
            return reading()
        finally:
            os.utime(lock, _NOT_RUNNING)
    finally:
        os.close(lock)


def _take(lock: int, seconds: float) -> None:
    waiting_since = time.monotonic()
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder_began = os.fstat(lock).st_mtime
        except OSError:  # a file system with no locks
            return None
        is_overdue = holder_began and time.time() - holder_began > seconds
        if is_overdue and time.monotonic() - waiting_since > _LEAST_WAIT_SECONDS:
            raise _StillStuckError
        time.sleep(0.005)
