"""One GPU through CuPy's bindings of CUDA. Only workers import this."""

import ctypes
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from cupy_backends.cuda.api import driver, runtime

from slurm_gpucheck.deep.gpu import compiler
from slurm_gpucheck.deep.gpu.faults import IN_KERNELS, SLOWDOWN

CELL = 16
THREADS = 256
READ, WRITE, DOWNWARD, INVERTED = 1, 2, 4, 8
ADDRESS, RANDOM, CONSTANT, WALKING = range(4)
_BLOCK_BYTES = THREADS * 4 * CELL
_ALIGNMENT = 1024
_KEPT_ERRORS = 8
_TICK_SECONDS = 0.2
_ANY_DIRECTION = 4  # cudaMemcpyDefault
_OUT_OF_MEMORY, _NOT_FOUND, _NOT_READY = 2, 500, 600
_MOST_SHARED_MEMORY = 8  # an attribute of a kernel


class Buffer(NamedTuple):
    pointer: int
    size: int


class Device:
    """`fault` is one that an admin asked to have planted; `tick` tells the parent that work goes on."""

    def __init__(self, number: int, fault: str, tick: Callable[[], None]) -> None:
        self.number, self.fault, self.tick = number, fault, tick
        runtime.free(0)  # starts CUDA and, unlike the calls below, lets other threads run meanwhile
        self.properties: dict[str, Any] = runtime.getDeviceProperties(number)
        self.capability = (self.properties["major"], self.properties["minor"])
        self._architecture = 10 * self.capability[0] + self.capability[1]
        for module in compiler.MODULES:  # what is not compiled yet is ready by the time it is needed
            self._image(module)
        self.select()
        self._held: list[Buffer] = []
        self._spare = Buffer(0, 0)
        self.errors = self.allocate(8 * (1 + 3 * _KEPT_ERRORS))
        self.clear(self.errors)
        self._modules: dict[str, int] = {}
        self._kernels: dict[str, int] = {}
        self._events = runtime.eventCreate(), runtime.eventCreate()
        self._ticked = 0.0
        self.busy_seconds = 0.0  # in all that was timed
        self.chores: deque[Callable[[], object]] = deque()  # for the CPU, while the GPU is busy

    def select(self) -> None:
        runtime.setDevice(self.number)

    def free_bytes(self) -> int:
        return int(runtime.memGetInfo()[0])

    def allocate(self, size: int) -> Buffer:
        aligned = -(-size // _ALIGNMENT) * _ALIGNMENT
        if aligned <= self._spare.size:
            pointer, room = self._spare
            self._spare = Buffer(pointer + aligned, room - aligned)
            return Buffer(pointer, size)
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
        kept, spare = len(self._held), self._spare
        yield
        self._spare = spare
        while len(self._held) > kept:
            runtime.free(self._held.pop().pointer)

    def keep_spare(self, buffer: Buffer) -> None:
        """Later allocations come out of it where they fit. It was allocated outside any scope."""
        self._spare = buffer

    def clear(self, buffer: Buffer) -> None:
        runtime.memset(buffer.pointer, 0, buffer.size)

    def copy(self, target: int, source: int, size: int) -> None:
        """In stream order, between any two of host and GPUs."""
        runtime.memcpyAsync(target, source, size, _ANY_DIRECTION, 0)

    def read(self, pointer: int, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        runtime.memcpy(ctypes.addressof(data), pointer, size, _ANY_DIRECTION)
        return data.raw

    def read_words(self, buffer: Buffer) -> list[int]:
        return memoryview(self.read(*buffer)).cast("Q").tolist()

    def write(self, pointer: int, data: bytes) -> None:
        source = ctypes.create_string_buffer(data)
        runtime.memcpy(pointer, ctypes.addressof(source), len(data), _ANY_DIRECTION)

    def flip_bit(self, pointer: int) -> None:
        self.write(pointer, bytes([self.read(pointer, 1)[0] ^ 4]))

    def load(self, kernel: str, shared_bytes: int = 0) -> bool:
        """`kernel` is MODULE.NAME. False if it needs instructions that this GPU or the compiler lacks."""
        module, _, name = kernel.partition(".")
        if module not in self._modules:
            self._modules[module] = driver.moduleLoadData(self._image(module).result())
        try:
            self._kernels[kernel] = driver.moduleGetFunction(self._modules[module], name)
        except driver.CUDADriverError as error:
            if error.status != _NOT_FOUND:
                raise
            return False
        if shared_bytes:
            driver.funcSetAttribute(self._kernels[kernel], _MOST_SHARED_MEMORY, shared_bytes)
        return True

    def _image(self, module: str) -> compiler.Image:
        planted = self.fault in IN_KERNELS and module in compiler.UNIT_MODULES
        return compiler.image(module, self._architecture, runtime.runtimeGetVersion(), planted)

    def launch(self, kernel: str, blocks: int, *arguments: int, shared_bytes: int = 0) -> None:
        if kernel not in self._kernels:
            self.load(kernel, shared_bytes)
        values = (ctypes.c_uint64 * len(arguments))(*arguments)
        first = ctypes.addressof(values)
        pointers = (ctypes.c_void_p * len(arguments))(*range(first, first + ctypes.sizeof(values), 8))
        grid, block = (blocks, 1, 1), (THREADS, 1, 1)
        driver.launchKernel(
            self._kernels[kernel], *grid, *block, shared_bytes, 0, ctypes.addressof(pointers), 0
        )

    def over(self, kernel: str, buffer: Buffer, *arguments: int) -> None:
        """A kernel that visits each cell of a buffer."""
        self.launch(kernel, -(-buffer.size // _BLOCK_BYTES), buffer.pointer, buffer.size // CELL, *arguments)

    def march(self, buffer: Buffer, kind: int, seed: int, mode: int, offset: int = 0) -> None:
        self.over("memory.march", buffer, offset // CELL, kind, seed, mode, self.errors.pointer)

    def take_errors(self) -> tuple[int, list[str]]:
        """How many words differed since the last call, and the first of them."""
        count, *words = self.read_words(self.errors)
        if count:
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
        if time.monotonic() - self._ticked > _TICK_SECONDS:
            self._ticked = time.monotonic()
            self.tick()
        seconds = float(runtime.eventElapsedTime(start, stop)) / 1000
        self.busy_seconds += seconds
        return seconds

    def do_chores(self) -> None:
        """As the `meanwhile` of `timed`: until the GPU has finished."""
        _, stop = self._events
        while self.chores and runtime.eventQuery(stop) == _NOT_READY:
            self.chores.popleft()()

    def finish_chores(self) -> None:
        while self.chores:
            self.chores.popleft()()

    def repeats(self, times: int = 1) -> range:
        """A GPU that is slowed on purpose does its work several times over."""
        return range(times * (SLOWDOWN if self.fault == "slow" else 1))
