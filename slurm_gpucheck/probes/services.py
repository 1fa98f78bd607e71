"""Asking systemd about its units, and the kernel or chrony about the clock. These start programs."""

import ctypes
from collections.abc import Sequence

from slurm_gpucheck.probes import programs
from slurm_gpucheck.system.locations import find_program

_SECONDS = 4.0
_TIME_ERROR = 5  # adjtimex's answer for a clock that nothing keeps right
_TIMEX_BYTES = 256  # room for a struct timex; all zero, it changes nothing


def unit_states(names: Sequence[str]) -> list[str]:
    done = programs.run(["systemctl", "is-active", "--", *names], _SECONDS)
    states = done.output.split()
    if len(states) != len(names):
        raise OSError(f"systemctl said: {done.first_line}")
    return states


def is_clock_synchronised() -> bool:
    if ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES)) not in (-1, _TIME_ERROR):
        return True
    if not find_program("chronyc"):
        return False
    tracking = programs.run(
        ["chronyc", "-n", "tracking"], _SECONDS
    )  # only `rtcsync` makes it tell the kernel
    return "Leap status" in tracking.output and "Not synchronised" not in tracking.output
