"""Checked matmuls through PyTorch. Every entry is compared with the CPU's, and every repeat bit for bit."""

import hashlib
import time
from collections.abc import Callable

import torch

from slurm_gpucheck.deep.checks.compute.results import MatmulResult
from slurm_gpucheck.deep.checks.compute.torch_operands import FORMATS, Batch, Format, make_batch
from slurm_gpucheck.deep.gpu.error_codes import code_of
from slurm_gpucheck.deep.gpu.sampler import Readings, Sampler
from slurm_gpucheck.deep.gpu.torch_device import TorchDevice, WrongWords, flip_bit, words

_REPEATS = 16  # of one batch, queued together, so that the load is dense and the checks come after it
_LEAST_BATCHES = 2  # one of fractions and one of integers
_NO_NUMBER = 1e30  # the error of an entry that is NaN or infinite


def test(gpu: TorchDevice, seconds: float, seed: int) -> tuple[dict[str, MatmulResult], Readings]:
    """The results by precision, and the readings during the first, which loads the tensor cores.

    GPUs that are given the same seed multiply the same matrices.
    """
    sampler = Sampler()
    formats = [kind for kind in FORMATS if _is_supported(gpu, kind)]
    shares = sum(kind.share for kind in formats)
    matmuls = {}
    for kind in formats:
        is_first = kind is formats[0]
        spoil = is_first and gpu.fault == "wrong-product"
        sample = sampler.sample if is_first else None
        matmuls[kind.name] = _Load(gpu, kind, seed, spoil).run(seconds * kind.share / shares, sample)
    return matmuls, sampler.readings


def _is_supported(gpu: TorchDevice, kind: Format) -> bool:
    if kind.name in ("bf16", "tf32"):  # older cards would emulate them, at a fraction of the speed
        return torch.cuda.get_device_capability(gpu.number) >= (8, 0)
    if kind.name == "int8":
        operand = torch.zeros((64, 64), dtype=kind.dtype, device=gpu.device)
        try:
            torch._int_mm(operand, operand.T)
        except RuntimeError as error:
            if code_of(error) is not None:
                raise
            return False
    return True


class _Load:
    """One precision's batches."""

    def __init__(self, gpu: TorchDevice, kind: Format, seed: int, spoil: bool) -> None:
        self.gpu, self.kind, self.seed, self.spoil = gpu, kind, seed, spoil
        self.side, self.depth = kind.side, kind.depth
        # By the card's whole memory, so that like cards make like products.
        while 128 * self.side * self.depth > gpu.total_bytes:
            self.side, self.depth = self.side // 2, self.depth // 2
        dtype = kind.dtype if kind.dtype.is_floating_point else torch.int32
        self.products = torch.empty((_REPEATS, self.side, self.side), dtype=dtype, device=gpu.device)
        self.wrong, self.error = WrongWords(), 0.0
        self.upcoming = self._make_batch(0)

    def run(self, seconds: float, sample: Callable[[], None] | None) -> MatmulResult:
        torch.backends.cuda.matmul.allow_tf32 = self.kind.name == "tf32"
        digest = self._first_digest()
        batches, busy = 0, 0.0
        until = time.monotonic() + seconds
        while batches < _LEAST_BATCHES or time.monotonic() < until:
            busy += self._run_batch(batches, sample)
            batches += 1
        count = batches * _REPEATS
        return MatmulResult(
            shape=(self.side, self.side, self.depth),
            products=count,
            seconds=busy,
            digest=digest,
            tflops=2 * self.side * self.side * self.depth * count / busy / 1e12,
            wrong=self.wrong.count,
            examples=self.wrong.examples,
            error=self.error,
            tolerance=self.kind.tolerance,
        )

    def _make_batch(self, number: int) -> Batch:
        return make_batch(self.kind, self.side, self.depth, self.seed, number)

    def _multiply(self, a: torch.Tensor, b: torch.Tensor, product: torch.Tensor) -> None:
        multiply = torch.mm if self.kind.dtype.is_floating_point else torch._int_mm
        multiply(a, b.T, out=product)

    def _first_digest(self) -> str:
        """For the vote between GPUs. It also loads the library, which must not be timed."""
        batch, product = self.upcoming, self.products[0]
        self._multiply(batch.a.on(self.gpu.device), batch.b.on(self.gpu.device), product)
        row_sums = words(product).view(self.side, -1).sum(dim=1).tolist()
        self.gpu.tick()
        return hashlib.sha256(repr(row_sums).encode()).hexdigest()[:16]

    def _run_batch(self, number: int, sample: Callable[[], None] | None) -> float:
        """The seconds of its matmuls."""
        batch = self.upcoming
        a, b = batch.a.on(self.gpu.device), batch.b.on(self.gpu.device)

        def work() -> None:
            for product in self.products:
                for _ in self.gpu.repeats():
                    self._multiply(a, b, product)

        def meanwhile() -> None:
            if sample:
                sample()
            self.upcoming = self._make_batch(number + 1)

        seconds = self.gpu.timed(work, meanwhile)
        if self.spoil and number == 0:
            flip_bit(self.products[-1])
        self._verify(batch)
        return seconds

    def _verify(self, batch: Batch) -> None:
        first = self.products[0]
        if batch.is_exact:
            self.products.add_(0)  # a sum of zero may have either sign, and this makes it positive
            expected = batch.expected(self.gpu.device, first.dtype)
        else:
            expected = first
            errors = batch.expected(self.gpu.device, torch.float64).sub_(first).abs_()
            worst = (errors.max() / batch.scale).nan_to_num(_NO_NUMBER, _NO_NUMBER)
            self.error = max(self.error, float(worst))
        for product in self.products:
            self.wrong.compare(expected, product, where=f" ({batch.label})")
