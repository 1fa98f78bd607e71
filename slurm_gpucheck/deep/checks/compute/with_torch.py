"""Checked matmuls through PyTorch. Every entry is compared with the CPU's, and every repeat bit for bit."""

import hashlib
import time
from collections.abc import Callable, Sequence

import torch

from slurm_gpucheck.deep.checks.compute.results import Case, ComputeResult, MatmulResult
from slurm_gpucheck.deep.checks.compute.torch_operands import FORMATS, Batch, Format, make_batch
from slurm_gpucheck.deep.gpu.error_codes import code_of
from slurm_gpucheck.deep.gpu.sampler import Sampler
from slurm_gpucheck.deep.gpu.torch_device import TorchDevice, WrongWords, flip_bit, words

_REPEATS = 16  # of one batch, queued together, so that the load is dense and the checks come after it
_LEAST_BATCHES = 2  # one of fractions and one of integers
_NO_NUMBER = 1e30  # the error of an entry that is NaN or infinite


def test(gpu: TorchDevice, seconds: float, seed: int, kept: Sequence[Case]) -> ComputeResult:
    """Each precision starts with its kept cases. The readings are of the first, which heats the card."""
    sampler = Sampler()
    formats = [kind for kind in FORMATS if _is_supported(gpu, kind)]
    shares = sum(kind.share for kind in formats)
    matmuls, replayed = {}, []
    for kind in formats:
        is_first = kind is formats[0]
        load = _Load(gpu, kind, spoil=is_first and gpu.fault == "wrong-product")
        own_cases = [case for case in kept if (case.kind, case.name) == ("matmul", kind.name)]
        replayed += [(case, load.run_untimed(case.seed, case.number)) for case in own_cases]
        matmuls[kind.name] = load.run(seed, seconds * kind.share / shares, sampler if is_first else None)
        del load  # its products take gigabytes, which the next precision needs
    return ComputeResult(formats[0].name, matmuls, sampler.readings, seed, replayed=replayed)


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

    def __init__(self, gpu: TorchDevice, kind: Format, spoil: bool) -> None:
        self.gpu, self.kind, self.spoil = gpu, kind, spoil
        self.side, self.depth = kind.side, kind.depth
        # By the card's whole memory, so that like cards make like products.
        while 128 * self.side * self.depth > gpu.total_bytes:
            self.side, self.depth = self.side // 2, self.depth // 2
        dtype = kind.dtype if kind.dtype.is_floating_point else torch.int32
        self.products = torch.empty((_REPEATS, self.side, self.side), dtype=dtype, device=gpu.device)
        self.wrong, self.error = WrongWords(), 0.0
        self.first_wrong: Case | None = None
        torch.backends.cuda.matmul.allow_tf32 = kind.name == "tf32"

    def run(self, seed: int, seconds: float, sampler: Sampler | None) -> MatmulResult:
        digest = self.run_untimed(seed, 0)  # it also loads the library
        batches, busy = 0, 0.0
        until = time.monotonic() + seconds
        upcoming = self._make_batch(seed, 1)

        def meanwhile() -> None:
            nonlocal upcoming
            if sampler:
                sampler.sample()
            upcoming = self._make_batch(seed, upcoming.case.number + 1)

        while batches < _LEAST_BATCHES or time.monotonic() < until:
            busy += self._run_batch(upcoming, meanwhile)
            batches += 1
        return MatmulResult(
            shape=(self.side, self.side, self.depth),
            products=(1 + batches) * _REPEATS,
            seconds=busy,
            digest=digest,
            tflops=2 * self.side * self.side * self.depth * batches * _REPEATS / busy / 1e12,
            wrong=self.wrong.count,
            examples=self.wrong.examples,
            error=self.error,
            tolerance=self.kind.tolerance,
            first_wrong=self.first_wrong,
        )

    def run_untimed(self, seed: int, number: int) -> str:
        """Returns the digest of its product, for the vote between GPUs."""
        self._run_batch(self._make_batch(seed, number))
        row_sums = words(self.products[0]).view(self.side, -1).sum(dim=1).tolist()
        return hashlib.sha256(repr(row_sums).encode()).hexdigest()[:16]

    def _make_batch(self, seed: int, number: int) -> Batch:
        return make_batch(self.kind, self.side, self.depth, seed, number)

    def _run_batch(self, batch: Batch, meanwhile: Callable[[], None] = lambda: None) -> float:
        """The seconds of its matmuls."""
        a, b = batch.a.on(self.gpu.device), batch.b.on(self.gpu.device)
        multiply = torch.mm if self.kind.dtype.is_floating_point else torch._int_mm

        def work() -> None:
            for product in self.products:
                for _ in self.gpu.repeats():
                    multiply(a, b.T, out=product)

        seconds = self.gpu.timed(work, meanwhile)
        if self.spoil:
            flip_bit(self.products[-1])
            self.spoil = False
        self._verify(batch)
        if self.first_wrong is None and (self.wrong.count or self.error > self.kind.tolerance):
            self.first_wrong = batch.case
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
        scales = " and ".join(f"2^{exponent}" for exponent in batch.exponents)
        for product in self.products:
            self.wrong.compare(expected, product, where=f", with inputs scaled by {scales}")
