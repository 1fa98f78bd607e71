"""Running tasks on nodes as job steps. A task goes in on standard input, and its answer comes back framed."""

import importlib
import json
import math
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, NamedTuple, overload

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.remote import protocol
from slurm_gpucheck.remote.frames import HEARTBEAT_SECONDS, Decoder
from slurm_gpucheck.remote.task import Answer as Answer
from slurm_gpucheck.remote.task import R, Task
from slurm_gpucheck.slurm.backends import connect
from slurm_gpucheck.slurm.model import StepRequest
from slurm_gpucheck.system.hostlist import fold

MAX_STEPS = 64  # at once; more groups than this share steps
LAUNCH_SECONDS = 90.0  # allows for a prolog, and for Python on a cold file system
_OWNERS_LAUNCH_SECONDS = 30.0  # a running job's prolog is over
_PUBLIC_VARIABLES = frozenset(
    ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "SLURM_CONF", "SLURM_CONF_SERVER", "GPUCHECK_CONFIG"]
)
_TIDY_SECONDS = 10.0
_SILENCE_SECONDS = 10 * HEARTBEAT_SECONDS


class Cancelled(GpucheckError):
    """The steps were stopped from outside."""


class Owner(NamedTuple):
    """The user whose running job the steps enter. Slurm refuses root a step in another's job."""

    uid: int
    gid: int


class Steps:
    """With no job, tasks start outside any allocation (`srun -Z`): root may do so on drained nodes too."""

    def __init__(
        self,
        config: Config,
        job_id: str | None = None,
        stop: threading.Event | None = None,
        owner: Owner | None = None,
    ) -> None:
        self.slurm, self.job_id, self.owner = connect(config), job_id, owner
        self.launch_seconds = _OWNERS_LAUNCH_SECONDS if owner else LAUNCH_SECONDS
        self.command = config.section(SweeperSettings).command or os.path.abspath(sys.argv[0])
        self.stop = stop or threading.Event()

    @overload
    def each(self, nodes: Sequence[str], task: Task[R], seconds: float) -> dict[str, Answer[R]]: ...

    @overload
    def each(self, nodes: Sequence[str], task: dict[str, Any], seconds: float) -> dict[str, Any]: ...

    def each(self, nodes: Sequence[str], task: Any, seconds: float) -> dict[str, Any]:
        """The same task on nodes that do not depend on each other."""
        return self.run([{node: task} for node in nodes], seconds)

    @overload
    def run(self, groups: Sequence[Mapping[str, Task[R]]], seconds: float) -> dict[str, Answer[R]]: ...

    @overload
    def run(self, groups: Sequence[Mapping[str, dict[str, Any]]], seconds: float) -> dict[str, Any]: ...

    def run(self, groups: Sequence[Mapping[str, Any]], seconds: float) -> dict[str, Any]:
        """All groups at once. A group's nodes work together, so one that cannot start ends its group."""
        if not groups:
            return {}
        # Outside a job there is one step in all: the work is short, and each step costs a prolog.
        # In a user's job too, as each step uses up one of its step numbers.
        size = math.ceil(len(groups) / MAX_STEPS) if self.job_id and not self.owner else len(groups)
        typed: list[dict[str, Task[Any]]] = [
            {node: _typed(task) for node, task in group.items()} for group in groups
        ]
        shares = [typed[at : at + size] for at in range(0, len(groups), size)]
        with ThreadPoolExecutor(len(shares)) as pool:
            try:
                parts = list(pool.map(lambda share: self._run_share(share, seconds), shares))
            except KeyboardInterrupt:
                self.stop.set()
                raise
        return {node: answer for part in parts for node, answer in part.items()}

    def program(
        self, nodes: Sequence[str], per_node: int, task: Task[object] | dict[str, Any], seconds: float
    ) -> str:
        """The output of an MPI program, which the operation `exec` starts in place of itself."""
        decoder = self._step(dict.fromkeys(nodes, _typed(task)), seconds, per_node, mpi=True)
        return "\n".join(decoder.other_lines)

    def _run_share(self, groups: Sequence[Mapping[str, Task[R]]], seconds: float) -> dict[str, Answer[R]]:
        """Slurm aborts a step if one node does not launch, so the step is repeated without that node."""
        answers: dict[str, Answer[R]] = {}
        while groups:
            tasks = {node: task for group in groups for node, task in group.items()}
            decoder = self._step(tasks, seconds, 1, mpi=False)
            failures = filter(None, map(self.slurm.launch_failure, decoder.other_lines))
            dead = {failure.node: failure.why for failure in failures if failure.node in tasks}
            said = next((line for line in reversed(decoder.other_lines) if line.strip()), "it fell silent")
            for node in tasks:
                if node in decoder.values:
                    answers[node] = protocol.answer(tasks[node], decoder.values[node])
                elif dead and node not in dead:
                    answers[node] = Answer(problem=f"its partner {fold(dead)} did not start")
                else:
                    answers[node] = Answer(
                        problem=f"no answer: {one_line(dead.get(node, said), 200)}", lost=True
                    )
            groups = [
                g for g in groups if dead and dead.keys().isdisjoint(g) and g.keys() - decoder.values.keys()
            ]
        return answers

    def _step(self, tasks: Mapping[str, Task[object]], seconds: float, per_node: int, mpi: bool) -> Decoder:
        if self.stop.is_set():
            raise Cancelled("the test was stopped")
        step = StepRequest((self.command, "node-task"), tuple(tasks), self.job_id, per_node, mpi)
        srun = self._start(step)
        assert srun.stdin and srun.stdout
        lines: queue.Queue[str | None] = queue.Queue()
        threading.Thread(target=_send, args=(srun.stdin, protocol.plan(tasks, seconds)), daemon=True).start()
        threading.Thread(target=_receive, args=(srun.stdout, lines), daemon=True).start()
        decoder, began = Decoder(), time.monotonic()
        deadline, beating = (
            began + seconds + self.launch_seconds,
            all(task.has_heartbeat for task in tasks.values()),
        )

        def awaited(node: str) -> bool:
            limit = (
                decoder.heard[node] + _SILENCE_SECONDS
                if node in decoder.heard
                else began + self.launch_seconds
            )
            return node not in decoder.values and (not beating or time.monotonic() < limit)

        try:
            while (not lines.empty() or any(map(awaited, tasks))) and time.monotonic() < deadline:
                if self.stop.is_set():
                    raise Cancelled("the test was stopped")
                with suppress(queue.Empty):
                    if (line := lines.get(timeout=0.2)) is None:
                        break
                    decoder.feed(line)
                    if self.slurm.launch_failure(line):  # srun itself would wait for many seconds more
                        deadline = time.monotonic() + 0.3
        finally:
            _end(
                srun,
                patiently=time.monotonic() < deadline
                and (any(map(awaited, tasks)) or len(decoder.values) == len(tasks)),
            )
        return decoder

    def _start(self, step: StepRequest) -> "subprocess.Popen[str]":
        environment = self.slurm.step_environment()
        other_user = self.owner if self.owner and self.owner.uid != os.getuid() else None
        if other_user:  # who can read the step's environment, so it must hold no secret of ours
            environment = {name: value for name, value in environment.items() if name in _PUBLIC_VARIABLES}
        return subprocess.Popen(
            self.slurm.step_command(step),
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


def _typed(task: "Task[R] | dict[str, Any]") -> Task[R]:
    if isinstance(task, Task):
        return task
    typed: Task[R] = importlib.import_module("slurm_gpucheck.deep.operations").Operation(
        json.loads(json.dumps(task))
    )
    return typed


def _send(pipe: IO[str], plan: str) -> None:
    with suppress(OSError, ValueError):
        pipe.write(plan)
        pipe.flush()


def _receive(pipe: IO[str], lines: "queue.Queue[str | None]") -> None:
    with pipe:
        for line in pipe:
            lines.put(line)
    lines.put(None)


def _end(srun: "subprocess.Popen[str]", patiently: bool) -> None:
    """The end of its input tells a task to tidy up. A signal would reach it as SIGKILL."""
    assert srun.stdin
    with suppress(OSError):
        os.dup2(null := os.open(os.devnull, os.O_WRONLY), srun.stdin.fileno(), inheritable=False)
        os.close(null)  # closing the pipe itself would wait for a write that is stuck
    for signal, seconds in ((None, _TIDY_SECONDS if patiently else 0.5), (srun.terminate, 1), (srun.kill, 5)):
        if signal:
            signal()
        with suppress(subprocess.TimeoutExpired):
            srun.wait(seconds)
            break
    srun.stdin.close()
