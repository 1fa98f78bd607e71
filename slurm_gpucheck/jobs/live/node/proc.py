"""One process's files in the real /proc. The process may end, or refuse a read, at any moment."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from slurm_gpucheck.jobs.live.samples import Doing
from slurm_gpucheck.system import sysfs

_TICKS = os.sysconf("SC_CLK_TCK")
_STATES = {"R": Doing.RUNNING, "T": Doing.STOPPED, "t": Doing.STOPPED, "D": Doing.UNINTERRUPTIBLE}
# Parts of the names of the kernel functions that a thread sleeps in. They differ between kernels.
_WAITS = (
    (re.compile("nanosleep|pause|sigsuspend|sigtimedwait"), Doing.TIMER),
    (re.compile("freezer"), Doing.STOPPED),
    (re.compile("futex"), Doing.LOCK),
    (re.compile("accept|wait_for_more_packets"), Doing.ACCEPT),
    (re.compile("poll|select"), Doing.POLL),
    (re.compile("^sk_|^unix_|^sock_|^tcp_|wait_woken"), Doing.SOCKET),
    (re.compile("pipe|fifo|wait_for_partner|tty"), Doing.PIPE),
    (re.compile("do_wait"), Doing.CHILD),
)


class BytesMoved(NamedTuple):
    read: int  # by system calls, on sockets too
    written: int
    paged_in: int  # in whole pages of files, mapped ones too
    paged_out: int


class Stat(NamedTuple):
    name: str
    state: str
    parent: int
    user_seconds: float
    system_seconds: float
    reaped_seconds: float  # the CPU time of its children that have ended
    started: float  # seconds after boot

    @property
    def cpu_seconds(self) -> float:
        return self.user_seconds + self.system_seconds


class Table:
    """The processes of one moment."""

    def __init__(self) -> None:
        pids = [int(name) for name in os.listdir("/proc") if name.isdecimal()]
        self.stats = {pid: found for pid in pids if (found := stat(pid))}
        self._children: dict[int, list[int]] = defaultdict(list)
        for pid, found in self.stats.items():
            self._children[found.parent].append(pid)

    def family(self, pid: int) -> list[int]:
        """A process and its descendants."""
        return [pid, *(member for child in self._children[pid] for member in self.family(child))]


def stat(pid: int) -> Stat | None:
    head, bracket, tail = (sysfs.text(f"/proc/{pid}/stat") or "").rpartition(") ")
    if not bracket:
        return None
    fields = tail.split()
    user, system, reaped_user, reaped_system = (int(ticks) / _TICKS for ticks in fields[11:15])
    name = head.partition("(")[2]
    return Stat(
        name, fields[0], int(fields[1]), user, system, reaped_user + reaped_system, int(fields[19]) / _TICKS
    )


def real_uid(pid: int) -> int | None:
    return _labelled_numbers(pid, "status").get("Uid")


def wakeups(pid: int) -> int | None:
    """How often the main thread has gone to sleep, and so woken."""
    return _labelled_numbers(pid, "status").get("voluntary_ctxt_switches")


def bytes_moved(pids: Iterable[int]) -> BytesMoved:
    """By these processes together, and by their children that have ended."""
    totals: Counter[str] = Counter()
    for pid in pids:
        totals.update(_labelled_numbers(pid, "io"))
    return BytesMoved(totals["rchar"], totals["wchar"], totals["read_bytes"], totals["write_bytes"])


def queued_seconds(pid: int) -> float:
    """The time for which the main thread could have run, and had no CPU."""
    fields = (sysfs.text(f"/proc/{pid}/schedstat") or "").split()
    return int(fields[1]) / 1e9 if fields else 0.0


def environment(pid: int) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in _whole(pid, "environ").split("\0"))
    return {name: value for name, _, value in pairs}


def arguments(pid: int) -> list[str]:
    return _whole(pid, "cmdline").rstrip("\0").split("\0")


def mapped_files(pid: int) -> set[str]:
    return set(re.findall(r" (/.*)", _whole(pid, "maps")))


def has_mapped(pid: int, library: str) -> bool:
    return f"/{library}" in _whole(pid, "maps")


def open_files(pid: int) -> list[str]:
    """What each descriptor points to, such as `/dev/nvidia0` or `socket:[1234]`."""
    return [_target(pid, name) for name in sysfs.names(f"/proc/{pid}/fd")]


def socket_inodes(pid: int) -> set[int]:
    return {int(target[8:-1]) for target in open_files(pid) if target.startswith("socket:[")}


def kernel_wait(pid: int) -> str:
    name = sysfs.text(f"/proc/{pid}/wchan") or "0"
    return "" if name == "0" else name.partition(".")[0]


def doing(pid: int) -> Doing:
    """What the main thread does right now."""
    found = stat(pid)
    if found is None or found.state in "ZX":
        return Doing.GONE
    if found.state in _STATES:
        return _STATES[found.state]
    function = kernel_wait(pid)
    wait = next((wait for pattern, wait in _WAITS if pattern.search(function)), Doing.ASLEEP)
    if wait in (Doing.POLL, Doing.SOCKET):
        return _told_apart(pid, wait)
    return wait


def _told_apart(pid: int, wait: Doing) -> Doing:
    """The system call's first argument tells look-alikes apart, where the kernel lets us read it."""
    call = (sysfs.text(f"/proc/{pid}/syscall") or "").split()
    if len(call) < 4:
        return wait
    first = int(call[1], 16)
    if wait is Doing.POLL and first == 0:  # a select on no descriptor, which is how Python 3.10 sleeps
        return Doing.TIMER
    if wait is Doing.SOCKET and _target(pid, str(first)).startswith("/dev/"):  # a terminal
        return Doing.PIPE
    return wait


def _target(pid: int, descriptor: str) -> str:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return ""


def _whole(pid: int, name: str) -> str:
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read().decode(errors="replace")
    return ""


def _labelled_numbers(pid: int, name: str) -> dict[str, int]:
    text = sysfs.text(f"/proc/{pid}/{name}", 1 << 16) or ""
    return {label: int(number) for label, number in re.findall(r"(?m)^(\w+):\s+(\d+)", text)}


def awaits_a_datagram(pid: int) -> bool:
    """The kernel waits in one function for a datagram, and for a connection to a Unix socket."""
    if "wait_for_more_packets" not in kernel_wait(pid):
        return False
    with suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):  # it is no socket
                if os.getxattr(f"/proc/{pid}/fd/{number}", "system.sockprotoname").startswith(b"UDP"):
                    return True
    return False
