"""The matrices that PyTorch multiplies, and their products by the CPU. A seed and a batch fix them all."""

import random
from typing import NamedTuple

import torch

from slurm_gpucheck.deep.checks.compute.results import Case

# Each row of an operand is one of so many, so that the CPU can give every entry of a large product.
_DISTINCT_ROWS = 64
_GOLDEN_RATIO = 0.6180339887498949  # its multiples spread evenly, however few batches there are


class Format(NamedTuple):
    name: str
    dtype: torch.dtype
    share: float  # of the time
    side: int
    depth: int
    tolerance: float  # of one entry, as a share of the entries' root mean square
    exponents: int  # operands and products are scaled by powers of two up to this far from 1
    largest_integer: int = 0  # with integers up to this, every sum is exact in any order; 0: there is none


# The first heats the card. Faulty GPUs have passed the 16-bit types and failed the others.
FORMATS = (
    Format("bf16", torch.bfloat16, 0.3, 8192, 16384, 0.05, 100),
    Format("fp16", torch.float16, 0.1, 8192, 8192, 0.02, 6),
    Format("tf32", torch.float32, 0.15, 8192, 8192, 0.02, 100, largest_integer=31),
    Format("fp32", torch.float32, 0.15, 4096, 4096, 1e-3, 100, largest_integer=63),
    Format("fp64", torch.float64, 0.15, 4096, 4096, 1e-10, 950, largest_integer=1 << 20),
    Format("int8", torch.int8, 0.15, 8192, 8192, 0.0, 0, largest_integer=127),
)


class Operand(NamedTuple):
    rows: torch.Tensor  # the distinct ones
    order: torch.Tensor  # which of them each row of the matrix is

    def on(self, device: torch.device) -> torch.Tensor:
        return self.rows.to(device)[self.order.to(device)]


class Batch(NamedTuple):
    """`a` times the transpose of `b`."""

    a: Operand
    b: Operand
    products: torch.Tensor  # of the distinct rows, in doubles
    scale: float  # the root mean square of those
    is_exact: bool
    case: Case
    exponents: tuple[int, int]  # of the powers of two that scale its operands

    def expected(self, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
        products = self.products.to(dtype).to(device)
        return products[:, self.b.order.to(device)][self.a.order.to(device)].contiguous()


def make_batch(kind: Format, side: int, depth: int, seed: int, number: int) -> Batch:
    """Integers, whose product is exact, take turns with fractions, which use every bit."""
    chance = random.Random(f"{seed} {kind.name} {number}")
    generator = torch.Generator().manual_seed(chance.getrandbits(63))
    is_exact = not kind.dtype.is_floating_point or (kind.largest_integer > 0 and number % 2 == 1)
    exponents = _exponents(kind, seed, number, chance)

    def operand(exponent: int) -> Operand:
        shape, most = (_DISTINCT_ROWS, depth), kind.largest_integer
        if is_exact:
            values = torch.randint(-most, most + 1, shape, generator=generator, dtype=torch.float64)
        else:
            values = 2 * torch.rand(shape, generator=generator, dtype=torch.float64) - 1
        order = torch.randint(_DISTINCT_ROWS, (side,), generator=generator)
        return Operand((values * 2.0**exponent).to(kind.dtype), order)

    a, b = map(operand, exponents)
    products = a.rows.double() @ b.rows.double().T + 0.0  # no zero is negative
    size = 2.0 ** sum(exponents)  # divided out first, as the squares could overflow
    scale = size * float((products / size).square().mean().sqrt())
    return Batch(a, b, products, scale, is_exact, Case("matmul", kind.name, seed, number), exponents)


def _exponents(kind: Format, seed: int, number: int, chance: random.Random) -> tuple[int, int]:
    """Of the two operands. Their sum, which is the product's, sweeps the format's range."""
    limit = kind.exponents
    place = (random.Random(seed).random() + number * _GOLDEN_RATIO) % 1
    total = round(limit * (2 * place - 1))
    first = chance.randint(max(-limit, total - limit), min(limit, total + limit))
    return first, total - first
