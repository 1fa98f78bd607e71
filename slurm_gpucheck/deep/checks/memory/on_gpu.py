"""The memory test: moving inversions over all free memory."""

import itertools
import random
import time
from collections.abc import Iterator

from slurm_gpucheck.deep.checks.memory.results import MemoryResult
from slurm_gpucheck.deep.gpu.device import (
    ADDRESS,
    CONSTANT,
    DOWNWARD,
    INVERTED,
    RANDOM,
    READ,
    WALKING,
    WRITE,
    Device,
)

_PAGE = 2 << 20
_SHARE = 0.99
_INVERSIONS = (WRITE, READ | WRITE, READ | WRITE | INVERTED | DOWNWARD, READ)
_PASSES_A_PATTERN = 6  # the reads and writes of those four sweeps
_SOLID = (0, 0x5555555555555555, 0x3333333333333333, 0x0F0F0F0F0F0F0F0F, 0x00FF00FF00FF00FF)


def _patterns(full: bool, until: float) -> Iterator[tuple[int, int]]:
    """Each one's kind and seed: every pattern once, then fresh random ones until the time is up."""
    yield ADDRESS, 0
    yield RANDOM, random.getrandbits(63)
    if full:
        yield from ((CONSTANT, word) for word in _SOLID)
        yield from ((WALKING, shift) for shift in range(64))
    while time.monotonic() < until:
        yield RANDOM, random.getrandbits(63)


def test(gpu: Device, full: bool, seconds: float, hold: float) -> MemoryResult:
    free, until = gpu.free_bytes(), time.monotonic() + seconds
    with gpu.scope():
        pieces = gpu.allocate_most(int(free * _SHARE), _PAGE)
        tested = sum(piece.size for piece in pieces)
        placed = list(zip(pieces, itertools.accumulate((p.size for p in pieces), initial=0), strict=False))

        def sweep(kind: int, seed: int, mode: int) -> float:
            def march() -> None:
                for piece, at in reversed(placed) if mode & DOWNWARD else placed:
                    gpu.march(piece, kind, seed, mode, at)

            return gpu.timed(march)

        gpu.load("memory.march")  # which must not be timed
        busy, patterns = 0.0, 0
        for patterns, (kind, seed) in enumerate(_patterns(full, until), 1):
            for mode in _INVERSIONS:
                busy += sweep(kind, seed, mode)
                if gpu.fault == "bit-flip" and patterns == 1 and mode == WRITE:
                    gpu.flip_bit(pieces[0].pointer + pieces[0].size // 2)
        for inverted in (0, INVERTED) if hold else ():  # a cell may leak from only one of its states
            sweep(RANDOM, 1, WRITE | inverted)
            steps = int(hold) + 1
            for _ in range(steps):
                time.sleep(hold / 2 / steps)
                gpu.tick()
            sweep(RANDOM, 1, READ | inverted)
    wrong, examples = gpu.take_errors()
    gbytes = tested * patterns * _PASSES_A_PATTERN / busy / 1e9
    return MemoryResult(free, tested, patterns, hold, gbytes, wrong, examples)
