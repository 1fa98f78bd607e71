"""One GPU through PyTorch, whose `cuda` devices are also those of its ROCm build. Only workers import it."""

from collections.abc import Callable

import torch

from slurm_gpucheck.deep.gpu.faults import SLOWDOWN

WORD = 8  # bytes
_KEPT_ERRORS = 8
_WORD_MASK = (1 << 64) - 1


class WrongWords:
    """Counts the words that differ from what was expected, and describes the first of them."""

    def __init__(self) -> None:
        self.count = 0
        self.examples: list[str] = []

    def compare(self, expected: torch.Tensor, found: torch.Tensor, offset: int = 0, where: str = "") -> None:
        """Bit for bit. `offset` is that of their first byte, and `where` ends each description."""
        expected, found = words(expected), words(found)
        if torch.equal(expected, found):
            return
        differs = expected != found
        # At least one, as a GPU that is faulty may also count wrongly.
        self.count += max(1, int(differs.count_nonzero()))
        for _ in range(_KEPT_ERRORS - len(self.examples)):
            place = int(differs.view(torch.uint8).argmax())
            good, bad = int(expected[place]) & _WORD_MASK, int(found[place]) & _WORD_MASK
            at = offset + WORD * place
            self.examples.append(f"offset {at:#x}: expected {good:#018x}, found {bad:#018x}{where}")
            differs[place] = False
            if not differs.any():
                break


def words(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, as one run of 64-bit integers."""
    return tensor.view(-1).view(torch.int64)


def flip_bit(tensor: torch.Tensor) -> None:
    run = words(tensor)
    run[len(run) // 2] ^= 4


def release_memory() -> None:
    """PyTorch keeps what it has freed, which leaves no room for a library that starts later."""
    torch.cuda.empty_cache()


class TorchDevice:
    """`fault` is one that an admin asked to have planted; `tick` tells the parent that work goes on."""

    def __init__(self, number: int, fault: str, tick: Callable[[], None]) -> None:
        _make_results_repeatable()
        self.number, self.fault, self.tick = number, fault, tick
        self.device = torch.device("cuda", number)
        self.select()
        self.total_bytes = int(torch.cuda.get_device_properties(number).total_memory)
        self.allocate(WORD).zero_()  # the first call that needs a context

    def select(self) -> None:
        torch.cuda.set_device(self.number)

    def free_bytes(self) -> int:
        release_memory()
        return int(torch.cuda.mem_get_info(self.number)[0])

    def allocate(self, size: int) -> torch.Tensor:
        return torch.empty(size // WORD, dtype=torch.int64, device=self.device)

    def random_words(self, size: int, seed: int) -> torch.Tensor:
        generator = torch.Generator(self.device).manual_seed(seed)
        return self.allocate(size).random_(-(1 << 63), None, generator=generator)

    def timed(self, work: Callable[[], object], meanwhile: Callable[[], object] = lambda: None) -> float:
        """The seconds that the GPU spends on what `work` queues. `meanwhile` runs while it is busy."""
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        start.record()
        work()
        stop.record()
        meanwhile()
        stop.synchronize()
        self.tick()
        return float(start.elapsed_time(stop)) / 1000

    def repeats(self, times: int = 1) -> range:
        """A GPU that is slowed on purpose does its work several times over."""
        return range(times * (SLOWDOWN if self.fault == "slow" else 1))


def _make_results_repeatable() -> None:
    """By default, the BLAS libraries may add partial sums in any order, or round them to 16 bits."""
    # The public `use_deterministic_algorithms` also imports the compiler, which takes seconds.
    torch._C._set_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.set_num_threads(1)
