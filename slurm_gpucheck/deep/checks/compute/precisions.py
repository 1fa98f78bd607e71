"""The number formats that `compute` multiplies in."""

from typing import Any, NamedTuple


class Number(NamedTuple):
    code: int  # CUDA's
    size: int  # bytes
    fraction_bits: int

    @property
    def bias(self) -> int:
        return int(2 ** (8 * self.size - 2 - self.fraction_bits) - 1)

    def masks(self) -> tuple[int, int]:
        """For a word full of these numbers, between 1/8 and 2 in size: the bits that vary, and the rest."""
        sign = 1 << (8 * self.size - 1)
        free = sign | ((4 << self.fraction_bits) - 1)
        fixed = ((self.bias - 3) & ~3) << self.fraction_bits
        lanes = sum(1 << shift for shift in range(0, 64, 8 * self.size))
        return free * lanes, fixed * lanes

    def values(self, bits: Any) -> Any:
        """An array of their bits as doubles, decoded without the library under test."""
        wide = bits.astype("u8")
        fraction = (wide & (2**self.fraction_bits - 1)) / 2.0**self.fraction_bits
        exponent = ((wide >> self.fraction_bits) & (2 * self.bias + 1)).astype("i8")
        sign = 1.0 - 2.0 * (wide >> (8 * self.size - 1))
        return sign * (fraction + (exponent > 0)) * 2.0 ** (exponent.clip(1, 2 * self.bias) - self.bias)


FLOAT32, FLOAT64, FLOAT16 = Number(0, 4, 23), Number(1, 8, 52), Number(2, 2, 10)
BFLOAT16, FLOAT8 = Number(14, 2, 7), Number(28, 1, 3)


class Precision(NamedTuple):
    name: str
    input: Number
    output: Number
    compute: int  # cuBLAS's code
    capability: tuple[int, int]  # the least
    tolerance: float  # of one entry, as a share of the entries' root mean square
    side: int
    depth: int  # long, so that comparing a product costs little beside making it


BF16 = Precision("bf16", BFLOAT16, BFLOAT16, 68, (8, 0), 0.05, 8192, 16384)
FP16 = Precision("fp16", FLOAT16, FLOAT16, 68, (0, 0), 0.02, 8192, 8192)
OTHERS = (
    Precision("tf32", FLOAT32, FLOAT32, 77, (8, 0), 0.02, 8192, 8192),
    Precision("fp32", FLOAT32, FLOAT32, 68, (0, 0), 1e-3, 4096, 4096),
    Precision("fp64", FLOAT64, FLOAT64, 70, (0, 0), 1e-10, 4096, 4096),
    Precision("fp8", FLOAT8, BFLOAT16, 68, (8, 9), 0.1, 8192, 16384),
)
