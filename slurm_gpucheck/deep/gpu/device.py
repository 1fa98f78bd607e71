"""One GPU through CUDA's runtime. Only workers import this: it needs CuPy.

Plain pointers and one module of kernels, as each of CuPy's array operations costs a compilation.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime

from slurm_gpucheck.deep.gpu.faults import SLOWDOWN

CELL = 16
THREADS = 256
READ, WRITE, DOWNWARD, INVERTED = 1, 2, 4, 8
ADDRESS, RANDOM, CONSTANT, WALKING = range(4)
_BLOCK_BYTES = THREADS * 4 * CELL
_KEPT_ERRORS = 8
_ANY_DIRECTION = 4  # cudaMemcpyDefault
_OUT_OF_MEMORY = 2


class Buffer(NamedTuple):
    pointer: int
    size: int


class Device:
    """`fault` is one that an admin asked to have planted; `tick` tells the parent that work goes on."""

    def __init__(self, number: int, fault: str, tick: Callable[[], None]) -> None:
        self.number, self.fault, self.tick = number, fault, tick
        self.select()
        self.properties: dict[str, Any] = runtime.getDeviceProperties(number)
        self.capability = (self.properties["major"], self.properties["minor"])
        self._held: list[Buffer] = []
        self.errors = self.allocate(8 * (1 + 3 * _KEPT_ERRORS))  # the first call that needs a context
        self.clear(self.errors)
        self._module = cupy.RawModule(code=Path(__file__).with_name("kernels.cu").read_text())
        self._events = runtime.eventCreate(), runtime.eventCreate()

    def select(self) -> None:
        runtime.setDevice(self.number)

    def free_bytes(self) -> int:
        return int(runtime.memGetInfo()[0])

    def allocate(self, size: int) -> Buffer:
        self._held.append(Buffer(runtime.malloc(size), size))
        return self._held[-1]

    def allocate_most(self, wanted: int, smallest: int) -> list[Buffer]:
        """As much of `wanted` as can be had, in few pieces."""
        pieces, size = [], wanted
        while min(size, wanted) >= smallest:
            size = min(size, wanted) // smallest * smallest
            try:
                pieces.append(self.allocate(size))
                wanted -= size
            except runtime.CUDARuntimeError as error:
                if error.status != _OUT_OF_MEMORY:
                    raise
                size //= 2
        return pieces

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Frees what is allocated within."""
        kept = len(self._held)
        yield
        while len(self._held) > kept:
            runtime.free(self._held.pop().pointer)

    def clear(self, buffer: Buffer) -> None:
        runtime.memset(buffer.pointer, 0, buffer.size)

    def copy(self, target: int, source: int, size: int) -> None:
        """In stream order, between any two of host and GPUs."""
        runtime.memcpyAsync(target, source, size, _ANY_DIRECTION, 0)

    def read(self, pointer: int, size: int, kind: Any = np.uint64) -> Any:
        data = np.empty(size, np.uint8)
        runtime.memcpy(data.ctypes.data, pointer, size, _ANY_DIRECTION)
        return data.view(kind)

    def flip_bit(self, pointer: int) -> None:
        byte = self.read(pointer, 1, np.uint8) ^ np.uint8(4)
        runtime.memcpy(pointer, byte.ctypes.data, 1, _ANY_DIRECTION)

    def launch(self, kernel: str, blocks: int, *arguments: int) -> None:
        self._module.get_function(kernel)((blocks,), (THREADS,), tuple(map(np.uint64, arguments)))

    def over(self, kernel: str, buffer: Buffer, *arguments: int) -> None:
        """A kernel that visits each cell of a buffer."""
        self.launch(kernel, -(-buffer.size // _BLOCK_BYTES), buffer.pointer, buffer.size // CELL, *arguments)

    def march(self, buffer: Buffer, kind: int, seed: int, mode: int, offset: int = 0) -> None:
        self.over("march", buffer, offset // CELL, kind, seed, mode, self.errors.pointer)

    def take_errors(self) -> tuple[int, list[str]]:
        """How many words differed since the last call, and the first of them."""
        count, *words = map(int, self.read(*self.errors))
        self.clear(self.errors)
        records = (words[3 * at : 3 * at + 3] for at in range(min(count, _KEPT_ERRORS)))
        return count, [
            f"offset {at:#x}: expected {good:#018x}, found {bad:#018x}" for at, good, bad in records
        ]

    def timed(self, work: Callable[[], object], meanwhile: Callable[[], object] = lambda: None) -> float:
        """The seconds that the GPU spends on what `work` queues. `meanwhile` runs while it is busy."""
        start, stop = self._events
        runtime.eventRecord(start, 0)
        work()
        runtime.eventRecord(stop, 0)
        meanwhile()
        runtime.eventSynchronize(stop)
        self.tick()
        return float(runtime.eventElapsedTime(start, stop)) / 1000

    def repeats(self, times: int = 1) -> range:
        """A GPU that is slowed on purpose does its work several times over."""
        return range(times * (SLOWDOWN if self.fault == "slow" else 1))
