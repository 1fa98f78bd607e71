"""One unit's test on every SM at once. The SMs vote, so a lone GPU needs no peer."""

import struct
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from slurm_gpucheck.deep.checks.compute.load import Load, data_seed
from slurm_gpucheck.deep.checks.compute.results import Case, PlantedFault, UnitResult
from slurm_gpucheck.deep.checks.compute.units import Unit
from slurm_gpucheck.deep.gpu.device import THREADS, Buffer, Device

_OUTCOME_WORDS = 3  # the SM, its digest, and its inexact results
_LEAST_SCRATCH_BYTES = 16 << 10
_FAULT = struct.Struct("6I")  # as in kernels/unit.cuh
_EVERY_LANE = 128


class Memory(NamedTuple):
    """What all units share."""

    outcomes: Buffer
    scratch: Buffer
    faults: Buffer

    @classmethod
    def allocate(cls, gpu: Device) -> "Memory":
        sms = gpu.properties["multiProcessorCount"]
        # Half of L2, as its two partitions may each hold a copy of a line.
        share = gpu.properties["l2CacheSize"] // 2 // sms // (4 * THREADS) * (4 * THREADS)
        sizes = 8 * _OUTCOME_WORDS, max(share, _LEAST_SCRATCH_BYTES), _FAULT.size
        return cls(*(gpu.allocate(sms * size) for size in sizes))


class UnitLoad(Load):
    kind = "unit"
    least_cases = 1

    def __init__(
        self, gpu: Device, unit: Unit, memory: Memory, planted: Sequence[PlantedFault], seed: int
    ) -> None:
        super().__init__(unit.name, seed)
        self._gpu, self._unit, self._memory = gpu, unit, memory
        self._faults = [_packed(fault) for fault in planted if fault.unit == unit.name]
        self._sms = gpu.properties["multiProcessorCount"]
        # A block that takes all the shared memory has its SM to itself, so each SM gets one.
        self._shared_bytes = gpu.properties["sharedMemPerBlockOptin"]
        self._reached: set[int] = set()
        self._outvoted: set[int] = set()
        self._inexact: set[int] = set()
        self._undecided = False

    @property
    def is_supported(self) -> bool:
        return self._gpu.load(self._unit.kernel, self._shared_bytes)

    def run(self, case: Case, meanwhile: Callable[[], None]) -> str:
        gpu, memory = self._gpu, self._memory
        if self._faults:
            gpu.write(memory.faults.pointer, b"".join(self._faults))

        def launch() -> None:
            gpu.clear(memory.outcomes)
            gpu.launch(
                self._unit.kernel,
                self._sms,
                memory.outcomes.pointer,
                data_seed(case),
                self._unit.rounds,
                memory.scratch.pointer,
                memory.scratch.size // self._sms // 4,
                self._shared_bytes // 4,
                memory.faults.pointer,
                len(self._faults),
                shared_bytes=self._shared_bytes,
            )

        self.seconds += gpu.timed(launch, meanwhile)
        words = gpu.read_words(memory.outcomes)
        return self._vote(case, *(words[at::_OUTCOME_WORDS] for at in range(_OUTCOME_WORDS)))

    def _vote(self, case: Case, sms: list[int], digests: list[int], inexact: list[int]) -> str:
        self._reached.update(sm for sm, digest in zip(sms, digests, strict=True) if digest)
        usual, votes = Counter(digests).most_common(1)[0]
        if votes < len(digests) or any(inexact):
            self.note_wrong(case)
            self._inexact.update(sm for sm, count in zip(sms, inexact, strict=True) if count)
            if 2 * votes > len(digests):
                self._outvoted.update(sm for sm, digest in zip(sms, digests, strict=True) if digest != usual)
            else:
                self._undecided = True
        return f"{usual:016x}"

    def result(self) -> UnitResult:
        return UnitResult(
            cases=self.cases,
            seconds=self.seconds,
            reached=len(self._reached),
            digest=self.first_digest,
            outvoted=sorted(self._outvoted),
            inexact=sorted(self._inexact),
            undecided=self._undecided,
            first_wrong=self.first_wrong,
        )


def _packed(fault: PlantedFault) -> bytes:
    lane = _EVERY_LANE if fault.lane is None else fault.lane
    return _FAULT.pack(fault.sm, lane, fault.bit, *fault.levels, (2**32 - 1) // fault.once_in)
