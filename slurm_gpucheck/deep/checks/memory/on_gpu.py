"""The memory test: moving inversions over all free memory."""

import itertools
import random
import time
from collections.abc import Iterator
from functools import partial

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
_SPARE = 1536 << 20  # holds the matrices of `compute`
_ROOM_FOR_CHORES = 512 << 20  # cuBLAS that is short of memory as it starts might settle for slower kernels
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
    gpu.load("memory.march")  # which must not be timed
    free, until = gpu.free_bytes(), time.monotonic() + seconds
    # The driver wipes freed memory before it hands any out, so the next test gets a piece that stays ours.
    spare = gpu.allocate_most(min(_SPARE, free // 4), _PAGE)
    with gpu.scope():
        rest = int(free * _SHARE) - sum(piece.size for piece in spare)
        pieces = [*gpu.allocate_most(rest, _PAGE), *spare]
        tested = sum(piece.size for piece in pieces)
        placed = list(zip(pieces, itertools.accumulate((p.size for p in pieces), initial=0), strict=False))

        def sweep(kind: int, seed: int, mode: int) -> None:
            for piece, at in reversed(placed) if mode & DOWNWARD else placed:
                gpu.march(piece, kind, seed, mode, at)

        def invert(kind: int, seed: int, must_spoil: bool) -> None:
            for mode in _INVERSIONS:
                sweep(kind, seed, mode)
                if must_spoil and mode == WRITE:
                    gpu.flip_bit(pieces[0].pointer + pieces[0].size // 2)

        meanwhile = gpu.do_chores if free - tested >= _ROOM_FOR_CHORES else lambda: None
        busy, patterns = 0.0, 0
        for patterns, (kind, seed) in enumerate(_patterns(full, until), 1):
            must_spoil = gpu.fault == "bit-flip" and patterns == 1
            busy += gpu.timed(partial(invert, kind, seed, must_spoil), meanwhile)
        for inverted in (0, INVERTED) if hold else ():  # a cell may leak from only one of its states
            gpu.timed(partial(sweep, RANDOM, 1, WRITE | inverted))
            steps = int(hold) + 1
            for _ in range(steps):
                time.sleep(hold / 2 / steps)
                gpu.tick()
            gpu.timed(partial(sweep, RANDOM, 1, READ | inverted))
    if spare:
        gpu.keep_spare(spare[0])
    wrong, examples = gpu.take_errors()
    gbytes = tested * patterns * _PASSES_A_PATTERN / busy / 1e9
    return MemoryResult(free, tested, patterns, hold, gbytes, wrong, examples)
