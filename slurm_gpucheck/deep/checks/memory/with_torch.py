"""The memory test through PyTorch: moving inversions over all free memory, a piece at a time."""

import random
import time
from collections.abc import Iterator
from contextlib import suppress

import torch

from slurm_gpucheck.deep.checks.memory.results import MemoryResult
from slurm_gpucheck.deep.gpu.torch_device import WORD, TorchDevice, WrongWords, flip_bit

_PAGE = 2 << 20
_SHARE = 0.99
_PIECES = 256  # about; two more of that size hold the pattern, and are not tested
_SOLID = (0, 0x5555555555555555, 0x3333333333333333, 0x0F0F0F0F0F0F0F0F, 0x00FF00FF00FF00FF)
_ODD_STEP = 0x1E3779B97F4A7C15


class _Memory:
    """All free memory. Piece N holds the pattern plus N steps, so that a wrong address shows."""

    def __init__(self, gpu: TorchDevice, free: int) -> None:
        self.gpu, self.wrong = gpu, WrongWords()
        self.piece_size = max(_PAGE, free // _PIECES // _PAGE * _PAGE)
        self.pattern, self._expected = gpu.allocate(self.piece_size), gpu.allocate(self.piece_size)
        self.pieces: list[torch.Tensor] = []
        with suppress(torch.cuda.OutOfMemoryError):  # the judge reports too small a share
            for _ in range(int(free * _SHARE) // self.piece_size - 2):
                self.pieces.append(gpu.allocate(self.piece_size))

    def write(self, step: int) -> None:
        for number, piece in enumerate(self.pieces):
            self._fill(piece, number, step)

    def invert(self, downward: bool = False) -> float:
        """The seconds that it took to read and write every word."""
        pieces = self.pieces[::-1] if downward else self.pieces
        return self.gpu.timed(lambda: [piece.bitwise_not_() for piece in pieces])

    def verify(self, step: int, inverted: bool = False) -> None:
        for number, piece in enumerate(self.pieces):
            self._fill(self._expected, number, step)
            if inverted:
                self._expected.bitwise_not_()
            self.wrong.compare(self._expected, piece, number * self.piece_size)
        self.gpu.tick()

    def _fill(self, target: torch.Tensor, number: int, step: int) -> None:
        torch.add(self.pattern, number * step % (1 << 63), out=target)


def _patterns(pattern: torch.Tensor, full: bool, until: float) -> Iterator[int]:
    """Puts each in `pattern` and yields its step: every one once, then random ones until the time is up."""
    size = WORD * len(pattern)
    torch.arange(0, size, WORD, out=pattern)
    yield size
    yield _randomize(pattern)
    if full:
        for word in _SOLID:
            pattern.fill_(word)
            yield 0
        one_bit_each = torch.ones(64, dtype=torch.int64) << torch.arange(64)
        for shift in range(64):
            pattern.view(-1, 64).copy_(one_bit_each.roll(shift))
            yield 0
    while time.monotonic() < until:
        yield _randomize(pattern)


def _randomize(pattern: torch.Tensor) -> int:
    generator = torch.Generator(pattern.device).manual_seed(random.getrandbits(63))
    pattern.random_(-(1 << 63), None, generator=generator)
    return _ODD_STEP


def _load_kernels(gpu: TorchDevice) -> None:
    """Each is loaded into the GPU's memory on its first use, for which there is no room later."""
    first = gpu.random_words(_PAGE, seed=1)
    WrongWords().compare(first, torch.add(first, 1).bitwise_not_())


def test(gpu: TorchDevice, full: bool, seconds: float, hold: float) -> MemoryResult:
    _load_kernels(gpu)
    free, until = gpu.free_bytes(), time.monotonic() + seconds
    memory = _Memory(gpu, free)
    inversions: list[float] = []
    patterns = 0
    for patterns, step in enumerate(_patterns(memory.pattern, full, until), 1):
        memory.write(step)
        if gpu.fault == "bit-flip" and patterns == 1:
            flip_bit(memory.pieces[0])
        inversions.append(memory.invert())
        memory.verify(step, inverted=True)
        if not memory.wrong.count:  # or the same words would be counted again
            inversions.append(memory.invert(downward=True))
            memory.verify(step)
    if hold:
        _hold(memory, hold)
    tested = len(memory.pieces) * memory.piece_size
    gbytes = 2 * tested / min(inversions) / 1e9
    return MemoryResult(free, tested, patterns, hold, gbytes, memory.wrong.count, memory.wrong.examples)


def _hold(memory: _Memory, seconds: float) -> None:
    """A cell may leak from only one of its states, so each is held for half of the time."""
    step = _randomize(memory.pattern)
    for inverted in (False, True):
        memory.write(step)
        if inverted:
            memory.invert()
        naps = int(seconds) + 1
        for _ in range(naps):
            time.sleep(seconds / 2 / naps)
            memory.gpu.tick()
        memory.verify(step, inverted)
