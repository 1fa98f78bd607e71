"""One test's results on a node's GPUs, and what it means when a worker gave none."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, NamedTuple

from slurm_gpucheck.checks.registry import fail, unknown
from slurm_gpucheck.deep import needs
from slurm_gpucheck.model.gpu_states import ComputeMode
from slurm_gpucheck.model.results import Action, Finding
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.remote.task import R
from slurm_gpucheck.vendors import programs

START = "start"  # in place of a test's name, for the start of CUDA
# CUDA's errors that a correct kernel gets only from the hardware: ECC, NVLink, and faults while it ran.
_HARDWARE_ERRORS = {214, 220, 700, 702, 714, 715, 716, 717, 718, 719}
_OUT_OF_MEMORY, _UNAVAILABLE = 2, 46


class Cause(Enum):
    ERROR = auto()
    HUNG = auto()
    CRASHED = auto()
    KILLED = auto()


class Stop(NamedTuple):
    """Why a worker gave no result."""

    test: str
    cause: Cause
    text: str
    code: int | None = None  # CUDA's

    @property
    def points_at_hardware(self) -> bool:
        return self.cause is Cause.HUNG or self.code in _HARDWARE_ERRORS

    def is_held_by_another(self, gpu: Gpu) -> bool:
        """In exclusive-process mode, any other context refuses ours: a monitor's, or one that is closing."""
        return (self.test, self.code, gpu.compute_mode) == (START, _UNAVAILABLE, ComputeMode.ONE_PROCESS)


@dataclass(frozen=True)
class GpuResults(Generic[R]):
    finished: Sequence[tuple[Gpu, R]]
    stopped: Sequence[tuple[Gpu, Stop]] = ()  # in this test, or before it

    def gaps(self, own_tests: Collection[str], cuda: int | None) -> Iterator[Finding]:
        """What stops every GPU alike is likelier the software. What stops only one is that GPU.

        A stop in another check's test is that check's to blame. `cuda` is the newest that the driver runs.
        """
        count = len(self.finished) + len(self.stopped)
        not_started = [(gpu, stop) for gpu, stop in self.stopped if stop.test == START]
        if len(not_started) == count and not any(stop.is_held_by_another(gpu) for gpu, stop in not_started):
            first = not_started[0][1]
            text = f"{programs.toolkit().name} cannot be used ({first.text[:120]})"
            yield unknown(None, f"{text}; run: {needs.pip_line(cuda)}")
            return
        for gpu, stop in self.stopped:
            if stop.is_held_by_another(gpu):
                yield unknown(gpu, "is in exclusive-process mode, and another process holds it")
                continue
            if stop.test == START:
                text = f"gives no {programs.toolkit().name} context: {stop.text}"
                is_blamed = _is_its_fault(stop, peers_work=len(not_started) < count, alone=count == 1)
            else:
                text = f"stopped in {stop.test}: {stop.text}"
                is_blamed = stop.test in own_tests and _is_its_fault(stop, bool(self.finished), count == 1)
            yield fail(gpu, text, Action.RESET) if is_blamed else unknown(gpu, text)


def _is_its_fault(stop: Stop, peers_work: bool, alone: bool) -> bool:
    if stop.test == START and stop.cause is Cause.ERROR:
        return peers_work and stop.code is not None
    if stop.points_at_hardware:
        return peers_work or alone
    return peers_work and (stop.cause is Cause.CRASHED or stop.code not in (None, _OUT_OF_MEMORY))
