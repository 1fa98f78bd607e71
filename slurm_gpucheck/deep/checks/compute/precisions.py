"""The number formats and the shapes that `compute` multiplies in."""

import math
from typing import NamedTuple


class Number(NamedTuple):
    code: int  # CUDA's
    size: int  # bytes
    exponent_bits: int  # none in an integer

    @property
    def fraction_bits(self) -> int:
        return 8 * self.size - 1 - self.exponent_bits

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits) // 2 - 1


FLOAT64, FLOAT32 = Number(1, 8, 11), Number(0, 4, 8)
FLOAT16, BFLOAT16 = Number(2, 2, 5), Number(14, 2, 8)
E4M3, E5M2 = Number(28, 1, 4), Number(29, 1, 5)
INT32, INT8 = Number(10, 4, 0), Number(3, 1, 0)
# cuBLAS's codes for the arithmetic.
_IN_FP32, _IN_FP64, _IN_INT32, _IN_TF32 = 68, 70, 72, 77
_TILE_ROWS, _TILE_COLUMNS = 256, 128  # of the product, in cuBLAS's fastest kernel for bf16


class Shape(NamedTuple):
    """The left matrix has `rows` runs of `depth` numbers, and the right one has `columns` such runs."""

    rows: int
    columns: int
    depth: int

    @property
    def operations(self) -> int:
        return 2 * self.rows * self.columns * self.depth


class Precision(NamedTuple):
    name: str
    left: Number
    right: Number
    sums: Number
    output: Number  # of the shape that is timed; the others keep the sums, so that no rounding hides an error
    compute: int
    capability: tuple[int, int]  # the least
    tolerance: float  # of one entry, as a share of the size that its terms lead one to expect
    side: int
    depth: int  # long, so that comparing a product costs little beside making it

    def shapes(self, memory: int, sms: int) -> tuple[Shape, Shape, Shape]:
        """A square, or nearly, that is timed, a narrow one, and one that fills no tile evenly.

        They depend only on the card's whole memory and its SMs, so that like cards make like products.
        """
        side, depth = self.side, self.depth
        while 16 * side * depth * self.sums.size > memory:
            side, depth = side // 2, depth // 2
        ragged = Shape(side // 4 + 16, side // 2 + 16, depth // 2 + 16)
        rows = _rows_for_whole_waves(side, sms) if self is BF16 else side
        return Shape(rows, side, depth), Shape(side, max(16, side // 8), depth // 2), ragged


def _rows_for_whole_waves(side: int, sms: int) -> int:
    """Up to an eighth more than `side`, so that few SMs idle in the last wave of tiles.

    Otherwise cuBLAS picks another tile, which on Hopper is 4% slower on our data.
    A row's data depends only on its place, so the product still holds that of the exact square.
    """

    def waves_a_tile(rows: int) -> float:
        tiles = math.ceil(rows / _TILE_ROWS) * math.ceil(side / _TILE_COLUMNS)
        return math.ceil(tiles / sms) / tiles

    return min(range(side, side + side // 8 + 1, _TILE_ROWS), key=waves_a_tile)


BF16 = Precision("bf16", BFLOAT16, BFLOAT16, FLOAT32, BFLOAT16, _IN_FP32, (8, 0), 0.05, 8192, 16384)
FP16 = Precision("fp16", FLOAT16, FLOAT16, FLOAT32, FLOAT32, _IN_FP32, (0, 0), 0.02, 8192, 8192)
# Faulty GPUs in the field passed the 16-bit types, and failed some of these four.
OFTEN_WRONG = (
    Precision("fp32", FLOAT32, FLOAT32, FLOAT32, FLOAT32, _IN_FP32, (0, 0), 1e-3, 4096, 4096),
    Precision("fp64", FLOAT64, FLOAT64, FLOAT64, FLOAT64, _IN_FP64, (0, 0), 1e-10, 4096, 4096),
    Precision("tf32", FLOAT32, FLOAT32, FLOAT32, FLOAT32, _IN_TF32, (8, 0), 0.02, 8192, 8192),
    Precision("int8", INT8, INT8, INT32, INT32, _IN_INT32, (7, 5), 0, 8192, 16384),
)
# cuBLAS multiplies E5M2 only with E4M3, as a backward pass does.
FP8_FORMS = (
    Precision("fp8", E4M3, E4M3, FLOAT32, BFLOAT16, _IN_FP32, (8, 9), 0.1, 8192, 16384),
    Precision("fp8_e5m2", E5M2, E4M3, FLOAT32, BFLOAT16, _IN_FP32, (8, 9), 0.1, 8192, 16384),
)
PRECISIONS = (BF16, *OFTEN_WRONG, FP16, *FP8_FORMS)
