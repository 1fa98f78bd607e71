"""The kernel's log, from a cursor. Like records fold into one event, so a flood takes no room."""

import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import BinaryIO, NamedTuple

from slurm_gpucheck.model.snapshot import KernelEvent, KernelLog
from slurm_gpucheck.probes.pci import normal_address
from slurm_gpucheck.system.locations import rooted

# For a pattern: a PCI address, with or without its function number.
ADDRESS = r"(?P<address>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?)"
MAX_SECONDS = 5.0  # a live flood never ends; the next check goes on from the cursor
_MAX_LINE = 400
_CONTEXT_RECORDS = 120  # enough for a whole oops
_FIRST_USER_PRIORITY = 8  # user space can write to the log, but never with facility 0

Refine = Callable[[KernelEvent, str, Iterable[str]], KernelEvent | None]
Events = dict[tuple[str, str, int, str], KernelEvent]  # by KernelEvent.key


class LogShape(NamedTuple):
    """One form of kernel message.

    `pattern` is matched at the start of a message, where no process name can stand. Its groups `address`
    (of PCI) or `device`, `code`, `variant` and `pid` fill the event. `refine` gets that event, the whole
    message and the messages before it, newest first. It returns a better event, or None for no event.
    """

    kind: str
    word: str  # the pattern is tried only on messages that have this
    pattern: str
    refine: Refine | None = None


class LogReading(NamedTuple):
    log: KernelLog
    cursor: int | None  # the last record that has been read
    oldest: int | None  # the first record that the log still has
    newest: int | None  # None if the log is empty, or was not read to its end


class LogReader:
    """What the kernel wrote after sequence number `since`. Each `read` goes on where the last one ended."""

    def __init__(self, since: int | None, shapes: Sequence[LogShape]) -> None:
        self.since, self._shapes = since, shapes
        self._file: BinaryIO | None = None
        self._events: Events = {}
        self._earlier: deque[bytes] = deque(maxlen=_CONTEXT_RECORDS)
        self._cursor, self._lost = since, 0
        self._oldest: int | None = None
        self._newest: int | None = None

    def read(self, seconds: float | None = None) -> LogReading:
        """All that has been found so far."""
        seconds = MAX_SECONDS if seconds is None else seconds
        problem = None
        try:
            for priority, sequence, rest in self._records(time.monotonic() + seconds):
                self._take(priority, sequence, rest)
        except TimeoutError:
            problem = f"the kernel's log was not read to its end in {seconds:g} s"
        except OSError as error:
            problem = f"{rooted('/dev/kmsg')} cannot be read: {error.strerror}"
        log = KernelLog(tuple(self._events.values()), self._lost, problem)
        return LogReading(log, self._cursor, self._oldest, None if problem else self._newest)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _take(self, priority: int, sequence: int, rest: bytes) -> None:
        self._newest = sequence
        if self._oldest is None:
            self._oldest = sequence
        is_new = self._cursor is None or sequence > self._cursor
        if is_new:
            if self._cursor is not None and self.since is not None:
                self._lost += sequence - self._cursor - 1
            self._cursor = sequence
        if priority < _FIRST_USER_PRIORITY:
            if is_new and (event := _event_of(sequence, rest, self._earlier, self._shapes)):
                merge(self._events, event)
            self._earlier.append(rest)

    def _records(self, deadline: float) -> Iterator[tuple[int, int, bytes]]:
        """Each record's priority, its sequence number and the rest. Raises TimeoutError at the deadline."""
        if self._file is None:
            descriptor = os.open(rooted("/dev/kmsg"), os.O_RDONLY | os.O_NONBLOCK)
            self._file = os.fdopen(descriptor, "rb", buffering=1 << 16)
        while time.monotonic() < deadline:
            try:
                line = self._file.readline()
            except BrokenPipeError:  # overwritten while we read: the gap in numbers tells how much
                continue
            if not line:
                return
            parts = line.split(b",", 2)
            if len(parts) == 3 and parts[0].isdigit() and parts[1].isdigit():
                yield int(parts[0]), int(parts[1]), parts[2]
        raise TimeoutError


def read(cursor: int | None, shapes: Sequence[LogShape]) -> LogReading:
    """What the kernel wrote after sequence number `cursor`."""
    with closing(LogReader(cursor, shapes)) as reader:
        return reader.read()


def last_sequence() -> int:
    """The number of the newest record that can be read; -1 if there is none."""
    cursor = read(None, ()).cursor
    return -1 if cursor is None else cursor


def merge(events: Events, event: KernelEvent) -> None:
    if known := events.get(event.key):
        event = event._replace(
            line=known.line,
            first=known.first,
            times=known.times + event.times,
            fresh=known.fresh + event.fresh,
        )
    events[event.key] = event


def _event_of(
    sequence: int, rest: bytes, earlier: deque[bytes], shapes: Sequence[LogShape]
) -> KernelEvent | None:
    message = _message_of(rest)
    for shape in shapes:
        if shape.word in message and (match := re.match(shape.pattern, message)):
            found, microseconds = match.groupdict(), rest.partition(b",")[0]
            seconds = int(microseconds) / 1e6 if microseconds.isdigit() else 0.0
            event = KernelEvent(
                shape.kind,
                normal_address(found["address"]) if found.get("address") else found.get("device") or "",
                int(found.get("code") or 0),
                (found.get("variant") or "").lower().replace("-", ""),
                message[:_MAX_LINE].replace(r"\x0a", " "),
                first=seconds,
                last=seconds,
                fresh=1,
                pid=int(found["pid"]) if found.get("pid") else None,
                sequence=sequence,
            )
            if shape.refine:
                return shape.refine(event, message, map(_message_of, reversed(earlier)))
            return event
    return None


def _message_of(rest: bytes) -> str:
    return rest.partition(b";")[2].decode(errors="replace").rstrip("\n")
