"""Running a program for a check. Call this only in a child that can be abandoned."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.files import make_folder
from slurm_gpucheck.system.locations import search_path

_KEPT_CHARACTERS = 1 << 20
_LONGEST_LINE = 1 << 16
_DRAIN_SECONDS, _DRAIN_ROUNDS = 0.2, 3  # what the program leaves behind may hold its pipes open


class Finished(NamedTuple):
    code: int
    output: str
    errors: str

    @property
    def first_line(self) -> str:
        return (self.output.strip() or self.errors.strip()).partition("\n")[0]


def run(
    command: Sequence[str],
    seconds: float,
    stuck_marker: str = "",
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], object] | None = None,
) -> Finished:
    """Raises TimeoutError, or OSError if it cannot be started. `on_line` gets all output, however long.

    `stuck_marker` is a file that remembers a run that timed out. While that run lives, no other starts.
    """
    if stuck_marker and _is_stuck(sysfs.number(stuck_marker)):
        raise TimeoutError("its last run is still stuck")
    process = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,  # not a file: the program may be about to report a full disk
        stderr=subprocess.PIPE,
        env={**os.environ, "PATH": search_path(), **({"LC_ALL": "C"} if env is None else env)},
        start_new_session=True,
        text=True,
        errors="replace",
    )
    output, errors = _Reader(process.stdout, on_line), _Reader(process.stderr, None)
    try:
        code = process.wait(seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        if stuck_marker:
            _remember(stuck_marker, process.pid)
        raise TimeoutError(f"no answer in {seconds:.3g} s") from None
    if stuck_marker:
        with suppress(OSError):
            os.unlink(stuck_marker)
    return Finished(code, output.text(), errors.text())


class _Reader(threading.Thread):
    def __init__(self, pipe: IO[str] | None, on_line: Callable[[str], object] | None) -> None:
        super().__init__(daemon=True)
        self._pipe, self._on_line = pipe, on_line
        self._lines: list[str] = []
        self._characters = 0
        self.start()

    def run(self) -> None:
        while self._pipe and (line := self._pipe.readline(_LONGEST_LINE)):
            if self._characters < _KEPT_CHARACTERS:
                self._lines.append(line)
            self._characters += len(line)
            if self._on_line:
                self._on_line(line)

    def text(self) -> str:
        """Call it once the program has ended."""
        for _ in range(_DRAIN_ROUNDS):
            before = self._characters
            self.join(_DRAIN_SECONDS)
            if self._characters == before or not self.is_alive():
                break
        return "".join(self._lines)


def _remember(marker: str, group: int) -> None:
    with suppress(OSError):
        make_folder(os.path.dirname(marker))
        with open(marker, "w") as file:
            file.write(str(group))


def _is_stuck(group: int | None) -> bool:
    return group is not None and ("D", str(group)) in _states_and_groups()


def _states_and_groups() -> Iterator[tuple[str, str]]:
    for pid in filter(str.isdecimal, sysfs.names("/proc")):
        fields = (sysfs.text(f"/proc/{pid}/stat") or "").rpartition(") ")[2].split()
        if len(fields) > 2:
            yield fields[0], fields[2]
