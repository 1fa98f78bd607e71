"""Starting programs on a node so that none outlives us or its deadline."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.text import one_line

_SET_PARENT_DEATH_SIGNAL = 1
_prctl = ctypes.CDLL(None).prctl


class Ended(NamedTuple):
    code: int | None  # None if it ran out of time
    output: str
    errors: str

    @property
    def text(self) -> str:
        """Both streams, as a parser needs them: tools print their errors on either."""
        return f"{self.output}\n{self.errors}" if self.errors else self.output

    @property
    def why(self) -> str:
        """The likeliest cause of a failure, in one line."""
        if self.code is None:
            return "it did not finish in time"
        lines = (self.errors.strip() or self.output.strip()).splitlines()
        return one_line(lines[-1].strip(), 200) if lines else f"it exited with {self.code}"


def python(module: str, *arguments: str) -> list[str]:
    """The command for a module of ours. Unlike `-m`, it imports nothing from the current folder."""
    path = [os.path.abspath(folder) for folder in sys.path]
    code = f"import sys; sys.path[:] = {path!r}; import runpy; runpy.run_module({module!r}, None, '__main__')"
    return [sys.executable, "-c", code, *arguments]


def outside_mpi(command: Sequence[str]) -> list[str]:
    """The command without Slurm's variables, which would have an MPI program look for partners."""
    return ["env", *(f"--unset={name}" for name in os.environ if name.startswith(("SLURM", "PMI"))), *command]


def spawn(
    command: Sequence[str],
    env: Mapping[str, str] | None = None,
    death_signal: signal.Signals = signal.SIGKILL,
    inherits_env: bool = True,
    **files: Any,
) -> "subprocess.Popen[bytes]":
    """The kernel sends it `death_signal` when the calling thread ends, even if we are killed."""
    inherited = os.environ if inherits_env else {}
    try:
        return subprocess.Popen(
            command,
            env={**inherited, **(env or {})},
            start_new_session=True,
            preexec_fn=lambda: _prctl(_SET_PARENT_DEATH_SIGNAL, int(death_signal)),
            **files,
        )
    except OSError as error:
        raise GpucheckError(f"{command[0]} could not start: {error.strerror}") from None


def end(*children: "subprocess.Popen[bytes]", patience: float = 5) -> None:
    """Kills them and all that they started. One that is stuck in a driver is left behind."""
    for child in children:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.wait(patience)


class Program:
    """A program that runs until its `with` block ends. Its output goes to files, so it never blocks.

    With `stop_seconds`, it is sent SIGTERM first, and has that long to stop work that runs elsewhere.
    """

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str] | None = None, stop_seconds: float = 0
    ) -> None:
        self._stop_seconds = stop_seconds
        self._files = [tempfile.TemporaryFile(), tempfile.TemporaryFile()]  # noqa: SIM115
        death_signal = signal.SIGTERM if stop_seconds else signal.SIGKILL
        self.child = spawn(
            command, env, death_signal, stdin=subprocess.DEVNULL, stdout=self._files[0], stderr=self._files[1]
        )

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._stop_seconds and self.child.poll() is None:
                os.killpg(self.child.pid, signal.SIGTERM)
                with suppress(subprocess.TimeoutExpired):
                    self.child.wait(self._stop_seconds)
        finally:
            end(self.child)
            for file in self._files:
                file.close()

    def wait(self, seconds: float) -> Ended:
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(max(0.0, seconds))
        written = (os.pread(f.fileno(), os.fstat(f.fileno()).st_size, 0) for f in self._files)
        return Ended(self.child.returncode, *(data.decode(errors="replace") for data in written))


def run(
    command: Sequence[str], seconds: float, env: Mapping[str, str] | None = None, stop_seconds: float = 0
) -> Ended:
    with Program(command, env, stop_seconds) as program:
        return program.wait(seconds)
