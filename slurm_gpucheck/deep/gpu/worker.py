"""The process that holds a GPU. It runs tests, one JSON line each way, until its input ends."""

import json
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from slurm_gpucheck.deep.gpu.error_codes import code_of
from slurm_gpucheck.deep.gpu.library import Library
from slurm_gpucheck.deep.gpu.work import GpuTest
from slurm_gpucheck.remote import codec

RunTest = Callable[[GpuTest[object]], object]


def _load_libraries() -> None:
    """What the tests need later. An error is reported by the test that meets it again."""
    with suppress(Exception):
        from slurm_gpucheck.deep.checks.compute import cublas, on_gpu  # noqa: F401

        cublas.library()


def _start_cupy(faults: Sequence[str], tick: Callable[[], None]) -> RunTest:
    from slurm_gpucheck.deep.gpu.device import Device

    gpus = [Device(number, fault, tick) for number, fault in enumerate(faults)]
    with suppress(Exception):
        from slurm_gpucheck.deep.checks.compute import on_gpu

        on_gpu.prepare_meanwhile(gpus[0])
    return lambda test: test.run(gpus)


def _start_torch(faults: Sequence[str], tick: Callable[[], None]) -> RunTest:
    from slurm_gpucheck.deep.gpu.torch_device import TorchDevice, release_memory

    gpus = [TorchDevice(number, fault, tick) for number, fault in enumerate(faults)]

    def run(test: GpuTest[object]) -> object:
        release_memory()
        return test.run_with_torch(gpus)

    return run


def serve(library: Library) -> None:
    """Its environment shows it only its own GPUs. The first request starts them, and the others are tests."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what libraries print must not mix with the replies

    def reply(**message: object) -> None:
        print(json.dumps(message), file=replies)

    start = _start_cupy if library is Library.CUPY else _start_torch
    loading = threading.Thread(target=_load_libraries if library is Library.CUPY else None)
    loading.start()  # while CUDA starts
    run: RunTest | None = None
    for request in map(json.loads, sys.stdin):
        try:
            if run is None:
                run = start(request["faults"], reply)
                loading.join()  # it would disturb a test's timing
                reply(result=None)
            else:
                reply(result=codec.encode(run(codec.unpack(request))))
        except Exception as error:
            reply(error=f"{type(error).__name__}: {error}", code=code_of(error))


def main(library: str) -> None:
    serve(Library(library))
    os._exit(0)
