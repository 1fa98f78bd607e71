"""The workers as their parent sees them. A hang or a crash costs only that worker's result."""

import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.deep import DeepSettings
from slurm_gpucheck.deep.gpu.gpu_part import raw_key
from slurm_gpucheck.deep.gpu.library import Library
from slurm_gpucheck.deep.gpu.results import START, Cause, GpuResults, Stop
from slurm_gpucheck.deep.gpu.work import GpuTest
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.remote import codec
from slurm_gpucheck.remote.task import R
from slurm_gpucheck.system import process
from slurm_gpucheck.vendors import programs

_CRASHES = (-signal.SIGBUS, -signal.SIGSEGV)
_START_ATTEMPTS, _RETRY_SECONDS = 3, 1.0


def time_limit(config: Config, request: Request) -> float:
    """For one check, on top of its load: starting CUDA, its fixed work, and two hangs."""
    return 200 + 2 * config.section(DeepSettings).silence_seconds


class Workers:
    """One process for each group of GPUs. They start with the first test, and again after `close`."""

    def __init__(
        self, groups: Sequence[Sequence[Gpu]], library: Library, planted: Mapping[int, str], silence: float
    ) -> None:
        self._groups, self._library, self._planted, self._silence = groups, library, planted, silence
        self._workers: list[_Worker] = []
        self._have_started = False
        self.raw: dict[str, dict[str, Any]] = {}  # JSON, by the address of a group's first GPU, then by test

    def run(self, test: GpuTest[R]) -> GpuResults[R]:
        """On all at once, so that the node is under its full load."""
        self._start()
        self._ask(self._workers, test)
        return self._results(test)

    def run_in_turn(self, tests: Sequence[GpuTest[R]]) -> GpuResults[R]:
        """A test of one kind for each group, one after the other."""
        self._start()
        for worker, test in zip(self._workers, tests, strict=True):
            self._ask([worker], test)
        return self._results(tests[0])

    def close(self) -> None:
        _close(self._workers)
        self._workers, self._have_started = [], False

    def prepare(self) -> None:
        """Starts the processes, which load their libraries. They take no GPU until the first test."""
        if not self._workers:
            # Several that start CUDA's driver at once might hold up `fast`, which would look like a hang.
            starts_driver = self._library is Library.CUPY and len(self._groups) == 1
            for group in self._groups:
                self._workers.append(_Worker(group, self._library, starts_driver))

    def _start(self) -> None:
        if self._have_started:
            return
        self._have_started = True
        self.prepare()
        self._start_cuda(self._workers)
        for _ in range(_START_ATTEMPTS - 1):
            refused = [place for place, worker in enumerate(self._workers) if worker.was_refused]
            if not refused:
                break
            time.sleep(_RETRY_SECONDS)
            for place in refused:
                _close([self._workers[place]])
                self._workers[place] = _Worker(self._groups[place], self._library)
            self._start_cuda([self._workers[place] for place in refused])

    def _start_cuda(self, workers: Sequence["_Worker"]) -> None:
        for worker in workers:
            worker.send(START, {"faults": [self._planted.get(gpu.number, "") for gpu in worker.gpus]})
        self._wait_for(workers)

    def _ask(self, workers: Sequence["_Worker"], test: GpuTest[object]) -> None:
        for worker in workers:
            if worker.stop is None:
                worker.send(test.name, codec.pack(test))
        self._wait_for(workers)

    def _wait_for(self, workers: Sequence["_Worker"]) -> None:
        while waiting := [worker for worker in workers if worker.is_busy]:
            ready = select.select(waiting, [], [], 0.5)[0]
            for worker in waiting:
                if worker in ready:
                    worker.receive()
                elif time.monotonic() - worker.last_heard > self._silence:
                    worker.give_up(Cause.HUNG, f"no progress for {self._silence:g} s")

    def _results(self, test: GpuTest[R]) -> GpuResults[R]:
        kind = type(test).run.__annotations__["return"]
        finished, stopped = [], []
        for worker in self._workers:
            gpu = worker.gpus[0]
            self.raw.setdefault(raw_key(gpu), {}).update(worker.results)
            if worker.stop:
                stopped.append((gpu, worker.stop))
            else:
                finished.append((gpu, codec.decode(kind, worker.results[test.name])))
        return GpuResults(finished, stopped)


class _Worker:
    def __init__(self, gpus: Sequence[Gpu], library: Library, starts_driver: bool = False) -> None:
        self.gpus = gpus
        self.results: dict[str, Any] = {}  # JSON, by test
        self.stop: Stop | None = None
        self.last_heard = time.monotonic()
        self._test = ""
        self._unread = b""
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        visible = programs.environment_for([gpu.uuid or "" for gpu in gpus])
        options = ["--start-driver"] if starts_driver else []
        self.child = process.spawn(
            process.python("slurm_gpucheck.gpu_worker", library.value, *options),
            visible | library.environment(len(gpus)) | {"OPENBLAS_NUM_THREADS": "1"},
            bufsize=0,
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
        )

    @property
    def is_busy(self) -> bool:
        return self.stop is None and self._test not in self.results

    @property
    def was_refused(self) -> bool:
        return self.stop is not None and any(map(self.stop.is_held_by_another, self.gpus))

    def fileno(self) -> int:
        assert self.child.stdout
        return self.child.stdout.fileno()

    def send(self, test: str, request: Mapping[str, object]) -> None:
        assert self.child.stdin
        self._test, self.last_heard = test, time.monotonic()
        self.results.pop(test, None)
        with suppress(BrokenPipeError):  # its death shows as the end of its output
            self.child.stdin.write(json.dumps(request).encode() + b"\n")

    def receive(self) -> None:
        """An empty message only says that its work goes on."""
        chunk = os.read(self.fileno(), 1 << 16)
        if not chunk:
            self._note_its_death()
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        self.last_heard = time.monotonic()
        for message in map(json.loads, lines):
            if "result" in message:
                self.results[self._test] = message["result"]
            elif "error" in message:
                self.give_up(Cause.ERROR, one_line(" ".join(message["error"].split()), 300), message["code"])

    def _note_its_death(self) -> None:
        process.end(self.child)
        self._errors.seek(0)
        ended = process.Ended(self.child.returncode, "", self._errors.read().decode(errors="replace"))
        self.give_up(Cause.CRASHED if ended.code in _CRASHES else Cause.KILLED, ended.why)

    def give_up(self, cause: Cause, text: str, code: int | None = None) -> None:
        self.stop = Stop(self._test, cause, text, code)
        process.end(self.child, patience=0)

    def close_files(self) -> None:
        for file in (self.child.stdin, self.child.stdout, self._errors):
            if file:
                file.close()


def _close(workers: Sequence[_Worker]) -> None:
    process.end(*(worker.child for worker in workers), patience=10)
    for worker in workers:
        worker.close_files()
