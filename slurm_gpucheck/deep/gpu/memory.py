"""The memory test: moving inversions over all free memory."""

import itertools
import random
import time
from collections.abc import Iterator
from typing import Any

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
_SOLID = (0, 0x5555555555555555, 0x3333333333333333, 0x0F0F0F0F0F0F0F0F, 0x00FF00FF00FF00FF)


def _patterns(full: bool) -> Iterator[tuple[int, int]]:
    yield ADDRESS, 0
    yield RANDOM, random.getrandbits(63)
    if full:
        yield from ((CONSTANT, word) for word in _SOLID)
        yield from ((WALKING, shift) for shift in range(64))


def test(gpu: Device, full: bool, seconds: float, hold: float) -> dict[str, Any]:
    """Every pattern once, then fresh random ones until `seconds` are up."""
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

        sweep(CONSTANT, 0, WRITE)  # untimed: it compiles the kernels
        more = iter(lambda: (RANDOM, random.getrandbits(63)) if time.monotonic() < until else None, None)
        busy, patterns = 0.0, 0
        for patterns, (kind, seed) in enumerate(itertools.chain(_patterns(full), more), 1):
            for mode in _INVERSIONS:
                busy += sweep(kind, seed, mode)
                if gpu.fault == "bit-flip" and patterns == 1 and mode == WRITE:
                    gpu.flip_bit(pieces[0].pointer + pieces[0].size // 2)
        for inverted in (0, INVERTED) if hold else ():  # a cell may leak from only one of its states
            sweep(RANDOM, 1, WRITE | inverted)
            for _ in range(steps := int(hold) + 1):
                time.sleep(hold / 2 / steps)
                gpu.tick()
            sweep(RANDOM, 1, READ | inverted)
    wrong, examples = gpu.take_errors()
    passes = patterns * sum(bool(mode & READ) + bool(mode & WRITE) for mode in _INVERSIONS)
    return {
        "free": free, "tested": tested, "patterns": patterns, "held": hold,
        "gbytes": tested * passes / busy / 1e9, "wrong": wrong, "examples": examples,
    }  # fmt: skip
