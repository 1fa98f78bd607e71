"""One job step: the plan goes in on its standard input, and the replies come back framed in its output."""

import os
import queue
import subprocess
import threading
import time
from contextlib import suppress
from typing import IO, NamedTuple

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote.frames import HEARTBEAT_SECONDS, Decoder
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import StepRequest

_LAUNCH_SECONDS = 90.0  # allows for a prolog, and for Python on a cold file system
_OWNERS_LAUNCH_SECONDS = 30.0  # a running job's prolog is over
_SILENCE_SECONDS = 10 * HEARTBEAT_SECONDS
_CLEANUP_SECONDS = 10.0
_PUBLIC_VARIABLES = frozenset(
    ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "SLURM_CONF", "SLURM_CONF_SERVER", "GPUCHECK_CONFIG"]
)


class Cancelled(GpucheckError):
    """The steps were stopped from outside."""


class Owner(NamedTuple):
    """The user whose running job the steps enter. Slurm refuses root a step in another's job."""

    uid: int
    gid: int


class Step:
    def __init__(
        self, slurm: Slurm, request: StepRequest, owner: Owner | None, stop: threading.Event
    ) -> None:
        self._slurm, self._request, self._owner, self._stop = slurm, request, owner, stop
        self._launch_seconds = _OWNERS_LAUNCH_SECONDS if owner else _LAUNCH_SECONDS
        self._decoder = Decoder()
        self._began = time.monotonic()

    def run(self, plan: str, seconds: float, has_heartbeat: bool) -> Decoder:
        """Until every node has replied or fallen silent, or the time is up. Raises Cancelled."""
        self._raise_if_stopped()
        srun = self._start()
        assert srun.stdin and srun.stdout
        lines: queue.Queue[str | None] = queue.Queue()
        threading.Thread(target=_send, args=(srun.stdin, plan), daemon=True).start()
        threading.Thread(target=_receive, args=(srun.stdout, lines), daemon=True).start()
        deadline = self._began + seconds + self._launch_seconds
        try:
            while time.monotonic() < deadline and (not lines.empty() or self._awaits_a_reply(has_heartbeat)):
                self._raise_if_stopped()
                try:
                    line = lines.get(timeout=0.2)
                except queue.Empty:
                    continue
                if line is None:
                    break
                self._decoder.feed(line)
                if self._slurm.launch_failure(line):  # srun itself would wait for many seconds more
                    deadline = time.monotonic() + 0.3
        finally:
            all_replied = len(self._decoder.values) == len(self._request.nodes)
            is_alive = all_replied or self._awaits_a_reply(has_heartbeat)
            _end(srun, _CLEANUP_SECONDS if is_alive and time.monotonic() < deadline else 0.5)
        return self._decoder

    def _raise_if_stopped(self) -> None:
        if self._stop.is_set():
            raise Cancelled("the test was stopped")

    def _awaits_a_reply(self, has_heartbeat: bool) -> bool:
        pending = (node for node in self._request.nodes if node not in self._decoder.values)
        return any(not has_heartbeat or not self._is_silent(node) for node in pending)

    def _is_silent(self, node: str) -> bool:
        heard = self._decoder.heard.get(node)
        limit = self._began + self._launch_seconds if heard is None else heard + _SILENCE_SECONDS
        return time.monotonic() >= limit

    def _start(self) -> "subprocess.Popen[str]":
        environment = self._slurm.step_environment()
        other_user = self._owner if self._owner and self._owner.uid != os.getuid() else None
        if other_user:  # who can read the step's environment, so it must hold no secret of ours
            environment = {name: value for name, value in environment.items() if name in _PUBLIC_VARIABLES}
        return subprocess.Popen(
            self._slurm.step_command(self._request),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
            cwd="/" if other_user else None,
            user=other_user.uid if other_user else None,
            group=other_user.gid if other_user else None,
            extra_groups=[] if other_user else None,
        )


def _send(pipe: IO[str], plan: str) -> None:
    with suppress(OSError, ValueError):
        pipe.write(plan)
        pipe.flush()


def _receive(pipe: IO[str], lines: "queue.Queue[str | None]") -> None:
    with pipe:
        for line in pipe:
            lines.put(line)
    lines.put(None)


def _end(srun: "subprocess.Popen[str]", cleanup_seconds: float) -> None:
    """The end of its input tells a task to clean up. A signal would reach it as SIGKILL."""
    assert srun.stdin
    with suppress(OSError), open(os.devnull, "wb") as null:
        # Closing the pipe itself would wait for a write that is stuck.
        os.dup2(null.fileno(), srun.stdin.fileno(), inheritable=False)
    if not _ends_within(srun, cleanup_seconds):
        srun.terminate()
        if not _ends_within(srun, 1):
            srun.kill()
            _ends_within(srun, 5)
    srun.stdin.close()


def _ends_within(srun: "subprocess.Popen[str]", seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        srun.wait(seconds)
    return srun.returncode is not None
