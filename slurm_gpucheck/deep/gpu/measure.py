"""Running the GPU tests of one node: all GPUs in step, so that the node is under its full load."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.config.deep import DeepSettings
from slurm_gpucheck.deep.gpu import pool
from slurm_gpucheck.deep.gpu.pool import Mishap, Worker
from slurm_gpucheck.model.snapshot import Gpu

_MEMORY_SHARE = 0.25  # of a soak that has both memory and compute


class Tested(NamedTuple):
    gpu: Gpu
    results: dict[str, Any]  # by test: start, memory, compute, hbm, host
    mishap: Mishap | None = None


class Measured(NamedTuple):
    gpus: list[Tested]
    pairs: list[dict[str, Any]] = []  # copies between GPUs, by their numbers
    pairs_mishap: Mishap | None = None


def measure(
    gpus: Sequence[Gpu],
    checks: Sequence[str],
    settings: DeepSettings,
    full: bool,
    seconds: float,
    faults: Mapping[int, str],
    progress: Callable[[str], None],
) -> Measured:
    workers: list[Worker] = []
    silence = settings.silence_seconds

    def everyone(label: str, **request: Any) -> None:
        progress(f"{label} on {len(gpus)} GPU(s)")
        pool.ask(dict.fromkeys(workers, request), silence)

    def started(group: Sequence[Gpu]) -> dict[str, Any]:
        return {"test": "start", "faults": [faults.get(gpu.number, "") for gpu in group]}

    soak = 0.0
    try:
        progress("starting CUDA")
        workers.extend(Worker([gpu]) for gpu in gpus)
        pool.ask({worker: started(worker.gpus) for worker in workers}, silence)
        if "memory" in checks:
            soak = seconds * (_MEMORY_SHARE if "compute" in checks else 1) if full else 0
            everyone(
                "memory",
                test="memory",
                full=full,
                seconds=soak / 2,
                hold=min(settings.hold_seconds, soak / 2),
            )
        if "compute" in checks:
            everyone(f"compute, {seconds - soak:g} s,", test="compute", seconds=seconds - soak)
        if "bandwidth" in checks:
            everyone("bandwidth", test="hbm")
            for worker in workers:  # in turn: two GPUs often share one link to the host
                pool.ask({worker: {"test": "host", "address": worker.gpus[0].address}}, silence)
    finally:
        pool.close(workers)
    tested = [Tested(worker.gpus[0], worker.results, worker.mishap) for worker in workers]
    working = [each.gpu for each in tested if each.mishap is None]
    if "bandwidth" not in checks or len(working) < 2:
        return Measured(tested)

    progress("copies between GPUs")
    matrix = Worker(working)
    try:
        for request in (started(working), {"test": "peers"}):
            pool.ask({matrix: request}, silence)
    finally:
        pool.close([matrix])
    pairs = [
        p | {end: working[p[end]].number for end in ("from", "to")} for p in matrix.results.get("peers", ())
    ]
    return Measured(tested, pairs, matrix.mishap)
