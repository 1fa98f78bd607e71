"""What `compute` measures on one GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slurm_gpucheck.deep.gpu.sampler import Readings


class MatmulResult(NamedTuple):
    shape: tuple[int, int, int]
    products: int
    seconds: float
    digest: str  # of the first product
    tflops: float
    wrong: int  # words of later products that differ from the first
    examples: Sequence[str]
    error: float  # of the first product, against the CPU's
    tolerance: float


@dataclass(frozen=True)
class SmResult:
    count: int
    reached: int
    digest: str  # of the result that most SMs gave
    wrong: Sequence[int]  # the SMs that gave another


class ComputeResult(NamedTuple):
    tensor: str  # the precision that loaded the tensor cores
    matmuls: dict[str, MatmulResult]  # by precision
    sms: SmResult
    load: Readings
