"""Telling a library that starts slowly from one that hangs, when both outlast a hook.

The child that gave no answer is left running. A later check finds it gone, or still waiting.
"""

import time

from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.child import Child

_STATE, _START_TIME = 0, 19  # among the fields of /proc/PID/stat that follow the name


def is_stuck(child: Child, waited: float, limit: float, notes: dict[str, float], key: str) -> bool:
    """Whether this start, or an earlier one, has lasted `limit` seconds. Ends or releases `child`."""
    pid = int(notes.get(f"{key}_pid", 0))
    earlier_still_waits = pid and _start_time(pid) == notes[f"{key}_born"]
    if earlier_still_waits:
        waited = time.monotonic() - notes[f"{key}_began"]
    if earlier_still_waits or waited >= limit:
        child.abandon()
        return waited >= limit
    pid = child.release()
    if (born := _start_time(pid)) is not None:
        notes.update({f"{key}_pid": pid, f"{key}_born": born, f"{key}_began": time.monotonic() - waited})
    return False


def _start_time(pid: int) -> int | None:
    """It tells our child from a later process with the same pid. None once the process has ended."""
    fields = (sysfs.text(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()
    return int(fields[_START_TIME]) if fields and fields[_STATE] != "Z" else None
