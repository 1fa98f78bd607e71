"""The workers as their parent sees them. A hang or a crash costs only that worker's result."""

import json
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.system import process


class Mishap(NamedTuple):
    """Why a worker gave no result."""

    test: str
    kind: str  # error, missing (a Python package), hung, crashed or killed
    text: str
    code: int | None = None  # CUDA's


class Worker:
    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self.gpus, self.results = gpus, dict[str, Any]()
        self.mishap: Mishap | None = None
        self._errors, self._pending, self._test = tempfile.TemporaryFile(), b"", ""  # noqa: SIM115
        env = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid or "" for gpu in gpus), "OPENBLAS_NUM_THREADS": "1"}
        self.child = process.spawn(
            process.python("slurm_gpucheck.deep.gpu.worker"), env, bufsize=0, cwd="/",
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors,
        )  # fmt: skip

    def fileno(self) -> int:
        assert self.child.stdout
        return self.child.stdout.fileno()

    def send(self, request: Mapping[str, Any]) -> None:
        assert self.child.stdin
        self._test, self.heard = request["test"], time.monotonic()
        with suppress(BrokenPipeError):  # its death shows as the end of its output
            self.child.stdin.write(json.dumps(request).encode() + b"\n")

    def receive(self) -> None:
        if not (chunk := os.read(self.fileno(), 1 << 16)):
            process.end(self.child)
            self._errors.seek(0)
            why = process.Ended(self.child.returncode, "", self._errors.read().decode(errors="replace")).why
            self.give_up("crashed" if self.child.returncode in (-7, -11) else "killed", why)
        *lines, self._pending = (self._pending + chunk).split(b"\n")
        self.heard = time.monotonic()
        for message in map(json.loads, lines):
            if "result" in message:
                self.results[self._test] = message["result"]
            elif "error" in message:
                text = one_line(" ".join(message["error"].split()), 300)
                self.give_up("missing" if message["missing"] else "error", text, message["code"])

    def give_up(self, kind: str, text: str, code: int | None = None) -> None:
        self.mishap = Mishap(self._test, kind, text, code)
        process.end(self.child, patience=0)

    @property
    def busy(self) -> bool:
        return self.mishap is None and self._test not in self.results

    def close(self) -> None:
        for file in (self.child.stdin, self.child.stdout, self._errors):
            if file:
                file.close()


def ask(requests: Mapping[Worker, Mapping[str, Any]], silence: float) -> None:
    """Sends each worker that still lives its request, and waits for all."""
    waiting = [worker for worker in requests if worker.mishap is None]
    for worker in waiting:
        worker.send(requests[worker])
    while waiting := [worker for worker in waiting if worker.busy]:
        ready = select.select(waiting, [], [], 0.5)[0]
        for worker in waiting:
            if worker in ready:
                worker.receive()
            elif time.monotonic() - worker.heard > silence:
                worker.give_up("hung", f"no progress for {silence:g} s")


def close(workers: Sequence[Worker]) -> None:
    process.end(*(worker.child for worker in workers), patience=10)
    for worker in workers:
        worker.close()
