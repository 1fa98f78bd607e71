"""How long this node's hooks have taken of late. Each appends one short line to a file."""

import os
import time
from contextlib import suppress

from slurm_gpucheck.node import state

_FILE = "hook-times"
_OLDER_FILE = "hook-times.old"
_MOST_BYTES = 32_768  # about 1,400 runs


def record(phase: str, hook_pid: int) -> None:
    """Counts from the start of the hook's process, so Python's own start is included."""
    path = state.path_of(_FILE)
    with suppress(OSError, ValueError, IndexError):
        line = f"{time.time():.0f} {phase} {_age_of(hook_pid):.3f}\n"
        file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(file, line.encode())
            if os.fstat(file).st_size > _MOST_BYTES:
                os.replace(path, state.path_of(_OLDER_FILE))
        finally:
            os.close(file)


def read(since: float) -> dict[str, list[float]]:
    """Seconds, by phase. A line that a full disk has cut is left out."""
    seconds: dict[str, list[float]] = {}
    for name in (_OLDER_FILE, _FILE):
        with suppress(FileNotFoundError), open(state.path_of(name), errors="replace") as file:
            for line in file:
                with suppress(ValueError):
                    moment, phase, taken = line.split()
                    if float(moment) >= int(since):
                        seconds.setdefault(phase, []).append(float(taken))
    return seconds


def seconds_since_last() -> float | None:
    """None if no hook has ever run here."""
    for name in (_FILE, _OLDER_FILE):
        with suppress(FileNotFoundError):
            return time.time() - os.stat(state.path_of(name)).st_mtime
    return None


def _age_of(pid: int) -> float:
    """The kernel rounds a process's start down to a tick, so this is up to 10 ms too long."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        start_ticks = int(file.read().rpartition(b")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK")
