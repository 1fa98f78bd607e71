"""The compute test: checked matmuls in each precision, then the same work on every SM."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from slurm_gpucheck.deep.checks.compute.cublas import Matmul, Unsupported
from slurm_gpucheck.deep.checks.compute.precisions import BF16, FP16, OTHERS, Number, Precision
from slurm_gpucheck.deep.checks.compute.results import ComputeResult, MatmulResult, SmResult
from slurm_gpucheck.deep.gpu.device import Buffer, Device
from slurm_gpucheck.deep.gpu.sampler import Sampler

_TENSOR_SHARE = 0.7  # of the time; the other precisions share the rest
_BATCH_SECONDS = 0.1
_WORKSPACE = 32 << 20
_SAMPLED = 32  # rows and columns of a first product that the CPU works out too
_NO_SM = 1 << 32


def test(gpu: Device, seconds: float) -> ComputeResult:
    """NVML is sampled while the tensor cores are busy."""
    sampler = Sampler()
    tensor = BF16 if gpu.capability >= BF16.capability else FP16
    matmuls = {tensor.name: _sustain(gpu, tensor, seconds * _TENSOR_SHARE, sampler.sample)}
    for precision in OTHERS:
        if gpu.capability >= precision.capability:
            try:
                share = seconds * (1 - _TENSOR_SHARE) / len(OTHERS)
                matmuls[precision.name] = _sustain(gpu, precision, share, lambda: None)
            except Unsupported:
                continue
    return ComputeResult(tensor.name, matmuls, _every_sm(gpu), sampler.readings)


def _sustain(gpu: Device, precision: Precision, seconds: float, sample: Callable[[], None]) -> MatmulResult:
    side, depth = precision.side, precision.depth
    # By the card's whole memory, so that like cards make like products.
    while 16 * side * depth * precision.output.size > gpu.properties["totalGlobalMem"]:
        side, depth = side // 2, depth // 2
    with gpu.scope():
        a, b = (gpu.allocate(side * depth * precision.input.size) for _ in range(2))
        first, product = (gpu.allocate(side * side * precision.output.size) for _ in range(2))
        for seed, matrix in enumerate((a, b), 1):
            gpu.over("fill", matrix, seed << 40, *precision.input.masks())
        matmul = Matmul(precision, side, depth, a, b, gpu.allocate(min(_WORKSPACE, a.size)))
        gpu.clear(first)
        gpu.clear(product)
        matmul.into(first)
        error = _reference_error(gpu, precision, side, a, b, first)

        def batch(count: int, spoil: bool = False) -> None:
            for _ in range(count):
                for _ in gpu.repeats():
                    matmul.into(product)
                if spoil:
                    gpu.flip_bit(product.pointer + product.size // 2)
                gpu.over("compare", product, first.pointer, gpu.errors.pointer)

        once = gpu.timed(partial(batch, 1, gpu.fault == "wrong-product" and precision not in OTHERS))
        count = max(1, min(200, int(_BATCH_SECONDS / once)))
        products, busy = 0, 0.0
        until = time.monotonic() + seconds
        while not products or time.monotonic() < until:
            busy += gpu.timed(partial(batch, count), sample)
            products += count
        wrong, examples = gpu.take_errors()
        total = gpu.allocate(8)
        gpu.clear(total)
        gpu.over("digest", first, total.pointer)
        digest = f"{int(gpu.read(*total)[0]):016x}"
    return MatmulResult(
        shape=(side, side, depth),
        products=products,
        seconds=busy,
        digest=digest,
        tflops=2 * side * side * depth * products / busy / 1e12,
        wrong=wrong,
        examples=examples,
        error=error,
        tolerance=precision.tolerance,
    )


def _reference_error(
    gpu: Device, precision: Precision, side: int, a: Buffer, b: Buffer, product: Buffer
) -> float:
    """The largest error among sampled entries, against doubles on the CPU."""

    def runs(matrix: Buffer, number: Number, places: Any) -> Any:
        size = matrix.size // side
        bits = [gpu.read(matrix.pointer + int(at) * size, size, f"u{number.size}") for at in places]
        return number.values(np.stack(bits))

    rows, columns = (np.random.default_rng(seed).choice(side, _SAMPLED, replace=False) for seed in (1, 2))
    expected = runs(b, precision.input, columns) @ runs(a, precision.input, rows).T
    found = runs(product, precision.output, columns)[:, rows]
    error = np.abs(found - expected).max() / np.sqrt(np.mean(expected**2))
    return float(np.nan_to_num(error, nan=1e30, posinf=1e30))


def _every_sm(gpu: Device) -> SmResult:
    count = gpu.properties["multiProcessorCount"]
    blocks = 32 * count
    with gpu.scope():
        results = gpu.allocate(16 * blocks)
        gpu.clear(results)
        faulty = count // 2 if gpu.fault == "bad-sm" else _NO_SM
        gpu.launch("same_work", blocks, results.pointer, 512, faulty)
        found = gpu.read(*results).reshape(blocks, 2).tolist()
    usual = Counter(result for _, result in found).most_common(1)[0][0]
    wrong = sorted({sm for sm, result in found if result != usual})
    return SmResult(count, len({sm for sm, _ in found}), f"{usual:016x}", wrong)
