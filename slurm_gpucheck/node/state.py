"""The files of a node's state.

While their folder is full or read-only, a spare one under /run takes its place.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.node.state_format import NodeState
from slurm_gpucheck.probes import host
from slurm_gpucheck.system.files import make_folder, write_atomically
from slurm_gpucheck.system.locations import node_name, node_state_dir, rooted, state_dir

VERSION = 1
DAMAGED = (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError)
_STATE = "state.json"
# Written only when something latched changes. With it, a lost state neither forgets a fault nor
# brings a repaired one back.
_BACKUP = "repaired.json"
_LOCK_SECONDS = 3.0
_OWNER_ONLY = 0o600  # the files quote users' process names, the kernel's log and the config


class Stored:
    """A node's state as it was loaded, and what stood in the way."""

    def __init__(self) -> None:
        self.notice: str | None = None  # trouble that was worked round
        self.problem: str | None = None  # why the state cannot be used at all
        self.is_saved = False
        self.state = self._load()
        self._latched = self.state.latched()

    def _load(self) -> NodeState:
        boot_id = host.boot_id()
        for name in (_STATE, _BACKUP):
            try:
                state = NodeState(read_file(name), boot_id)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except DAMAGED:
                self.notice = f"{path_of(name)} was damaged, and has been rebuilt"
            except (OSError, GpucheckError) as error:
                self.problem = f"node state cannot be used: {error}"
                break
            else:
                if name == _BACKUP:
                    state.jobs = {}
                return state
        state = NodeState({}, boot_id)
        state.was_damaged = self.notice is not None
        return state

    def save(self) -> None:
        if self.problem:
            return
        self.state.saved_at = time.monotonic()
        try:
            if self.notice or self.state.latched() != self._latched or not os.path.exists(path_of(_BACKUP)):
                write_file(_BACKUP, vars(self.state), durable=True)
            self.notice = write_file(_STATE, vars(self.state)) or self.notice
            self.is_saved = True
        except OSError as error:
            trouble = f"{path_of(_STATE)} cannot be saved: {error.strerror}"
            if isinstance(error, PermissionError):  # what root's checks remember is out of this user's reach
                self.problem = trouble
            else:
                self.notice = trouble


def path_of(name: str) -> str:
    return f"{node_state_dir()}/{name}"


@contextmanager
def locked() -> Iterator[Stored]:
    """The state, for one check at a time. Without the lock it can still be read."""
    with lock() as is_held:
        stored = Stored()
        if not is_held:
            stored.problem = f"node state in {path_of('')} is kept locked by another check"
        yield stored


@contextmanager
def lock() -> Iterator[bool]:
    """Gives False if another check holds the lock too long. Where nothing can be written, none is needed."""
    for path in (path_of("lock"), _spare_path_of("lock")):
        try:
            make_folder(os.path.dirname(path))
            file = os.open(path, os.O_WRONLY | os.O_CREAT, _OWNER_ONLY)
        except OSError:
            continue
        try:
            yield _acquire(file)
        finally:
            os.close(file)
        return
    yield True


def current_path_of(name: str) -> str:
    """Where that file is to be read. A spare one exists only while it is the newer."""
    return _spare_path_of(name) if os.path.exists(_spare_path_of(name)) else path_of(name)


def read_file(name: str) -> dict[str, Any]:
    """Raises OSError, one of DAMAGED, or GpucheckError for the file of a newer release."""
    with open(current_path_of(name), "rb") as file:
        data: dict[str, Any] = json.load(file)
    if data["version"] > VERSION:
        raise GpucheckError(f"{path_of(name)} has format {data['version']}, from a newer release")
    return data


def write_file(name: str, data: dict[str, Any], durable: bool = False) -> str | None:
    return write_text(name, json.dumps({"version": VERSION, **data}, separators=(",", ":")), durable)


def write_text(name: str, text: str, durable: bool = False) -> str | None:
    """Returns a notice if the spare folder had to take it. Raises OSError if that could not either."""
    path, spare = path_of(name), _spare_path_of(name)
    try:
        make_folder(os.path.dirname(path))
        write_atomically(path, text, mode=_OWNER_ONLY, durable=durable)
    except OSError as error:
        try:
            make_folder(os.path.dirname(spare))
            write_atomically(spare, text, mode=_OWNER_ONLY)
        except OSError:
            raise error from None
        return f"{path} cannot be saved: {error.strerror}; it is kept under /run meanwhile"
    with suppress(OSError):
        os.unlink(spare)
    return None


def _spare_path_of(name: str) -> str:
    return rooted(f"/run/slurm-gpucheck/{state_dir().strip('/').replace('/', '-')}/{node_name()}/{name}")


def _acquire(file: int) -> bool:
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.003)
        except OSError:  # a file system with no locks
            return True
        else:
            return True
    return False
