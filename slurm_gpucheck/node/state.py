"""What a node remembers between checks. It is keyed by Slurm's name, as nodes may share the folder."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import GpuIdentity
from slurm_gpucheck.model.snapshot import KernelEvent, Rise
from slurm_gpucheck.probes import host
from slurm_gpucheck.system.files import write_atomically
from slurm_gpucheck.system.locations import node_name, state_dir

VERSION = 1
_LOCK_SECONDS = 3.0
DAMAGED = (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError)
_EVENT_TYPES = (str, str, int, str, str, float, float, int)


class JobRecord(NamedTuple):
    gpus: tuple[int, ...]
    ended: bool = False
    counters: dict[str, int] = {}  # those above zero at its prolog
    known: tuple[str, ...] = ()  # what its prolog already found


class NodeState:
    """All but the profile's choice starts afresh with each boot. Raises one of DAMAGED for bad data."""

    def __init__(self, data: dict[str, Any], boot_id: str) -> None:
        self.boot_id = boot_id
        self.profile = str(data.get("profile", ""))
        self.host_lists = {hosts: bool(has) for hosts, has in data.get("host_lists", {}).items()}
        data = data if data.get("boot_id") == boot_id else {}
        self.saved_at = float(data.get("saved_at", 0))  # on the monotonic clock
        self.cursor = None if data.get("cursor") is None else int(data["cursor"])
        self.forgiven_to = int(data.get("forgiven_to", -1))  # a sequence number of the kernel's log
        self.repaired = bool(data.get("repaired"))
        self.fabric_manager = int(data.get("fabric_manager", 0))
        self.events = [_event(row) for row in data.get("events", ())]
        self.counters = {key: (int(n), float(at)) for key, (n, at) in data.get("counters", {}).items()}
        self.rises = {
            key: [Rise(float(start), float(end), int(amount)) for start, end, amount in rises]
            for key, rises in data.get("rises", {}).items()
        }
        self.streaks = {key: int(length) for key, length in data.get("streaks", {}).items()}
        self.jobs = {job: _job(*row) for job, row in data.get("jobs", {}).items()}
        self.cards = {at: GpuIdentity(*map(str, row)) for at, row in data.get("cards", {}).items()}

    def forgive(self, sequence: int) -> None:
        """Forgets kernel events up to that record. The counters' next readings become their new zero."""
        self.forgiven_to = sequence
        self.events = [event for event in self.events if event.sequence > sequence]
        self.counters, self.rises, self.streaks = {}, {}, {}
        self.repaired = True


class Stored:
    """A node's state as it was loaded, and what stood in the way."""

    def __init__(self) -> None:
        self.notice: str | None = None  # it healed itself
        self.problem: str | None = None  # it cannot be saved
        boot_id = host.boot_id()
        self.state = NodeState({}, boot_id)
        # The copy made at the last repair keeps a lost file from bringing repaired faults back.
        for name in ("state.json", "repaired.json"):
            try:
                self.state = NodeState(read_file(name), boot_id)
                return
            except FileNotFoundError:
                continue
            except DAMAGED:
                self.notice = f"{path_of(name)} was damaged, and has been started afresh"
            except (OSError, GpucheckError) as error:
                self.problem = f"node state cannot be used: {error}"
                return

    def save(self, name: str = "state.json") -> None:
        if self.problem is None:
            self.state.saved_at = time.monotonic()
            try:
                write_file(name, vars(self.state))
            except OSError as error:
                self.problem = f"{path_of(name)} cannot be saved: {error.strerror}"


def path_of(name: str) -> str:
    return f"{state_dir()}/nodes/{node_name()}/{name}"


@contextmanager
def locked() -> Iterator[Stored]:
    """The state, for one check at a time. Without the lock it can still be read."""
    lock, problem = None, None
    try:
        os.makedirs(path_of(""), exist_ok=True)
        lock = os.open(path_of("lock"), os.O_WRONLY | os.O_CREAT, 0o600)
        _acquire(lock)
    except OSError as error:
        problem = f"node state in {path_of('')} cannot be saved: {error.strerror}"
    try:
        stored = Stored()
        stored.problem = stored.problem or problem
        yield stored
    finally:
        if lock is not None:
            os.close(lock)


def clear_latches() -> None:
    from slurm_gpucheck.node import latches

    latches.clear()


def journal() -> list[Any]:
    from slurm_gpucheck.node.journal import read

    return read()


def _acquire(lock: int) -> None:
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.003)


def read_file(name: str) -> dict[str, Any]:
    with open(path_of(name), "rb") as file:
        data: dict[str, Any] = json.load(file)
    if data["version"] > VERSION:
        raise GpucheckError(f"{path_of(name)} has format {data['version']}, from a newer release")
    return data


def write_file(name: str, data: dict[str, Any]) -> None:
    write_atomically(path_of(name), json.dumps({"version": VERSION, **data}, separators=(",", ":")))


def _event(row: list[Any]) -> KernelEvent:
    fixed, job = row[:8], row[10]
    sequence = int(row[11]) if len(row) > 11 else -1
    values: list[Any] = [kind(value) for kind, value in zip(_EVENT_TYPES, fixed, strict=True)]
    return KernelEvent(*values)._replace(job=job and str(job), sequence=sequence)


def _job(gpus: list[Any], ended: Any, counters: dict[str, Any], known: list[Any]) -> JobRecord:
    numbers = {key: int(value) for key, value in counters.items()}
    return JobRecord(tuple(map(int, gpus)), bool(ended), numbers, tuple(map(str, known)))
