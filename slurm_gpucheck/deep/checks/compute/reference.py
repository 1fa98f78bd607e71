"""Some entries of a product, worked out again on the CPU without the library under test."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from slurm_gpucheck.deep.checks.compute.precisions import Number

_NO_NUMBER = 1e30  # the error of an entry that is NaN or infinite
_SPARE_EXPONENTS = 24  # between an entry and the ends of its format's range


class Runs(NamedTuple):
    """Runs of numbers of one length, as they were on the GPU."""

    number: Number
    data: list[bytes]

    def values(self) -> Any:
        raw, size = b"".join(self.data), self.number.size
        if not self.number.exponent_bits:
            values = np.frombuffer(raw, f"i{size}")
        elif size <= 2:
            values = _value_of_each_pattern(self.number)[np.frombuffer(raw, f"u{size}")]
        else:
            values = np.frombuffer(raw, f"f{size}")
        return values.astype(float).reshape(len(self.data), -1)


@cache
def _value_of_each_pattern(number: Number) -> Any:
    """The top exponent counts as an ordinary one, so that infinity and NaN read as too large."""
    bits = np.arange(1 << 8 * number.size)
    fraction = (bits % (1 << number.fraction_bits)) / (1 << number.fraction_bits)
    exponent = (bits >> number.fraction_bits) % (1 << number.exponent_bits)
    sign = np.where(bits >> (8 * number.size - 1), -1.0, 1.0)
    return sign * np.ldexp(np.where(exponent > 0, 1 + fraction, fraction), exponent.clip(1) - number.bias)


def largest_error(left: Runs, right: Runs, product: Runs, rows: list[int]) -> float:
    """`product` has the run of each of `right`, in which `rows` are the places of `left`'s entries.

    An error is a share of the root of the sum of the squares of its entry's terms.
    """
    a, b = left.values(), right.values()
    with np.errstate(all="ignore"):
        scale = np.sqrt(b**2 @ (a**2).T)
        errors = np.abs(product.values()[:, rows] - b @ a.T) / scale
    if product.number.exponent_bits:
        # GPUs differ, within their rights, in how they round subnormals and when they overflow.
        limit = 2.0 ** (min(product.number.bias, 400) - _SPARE_EXPONENTS)
        are_plain = np.outer(_are_plain(b, right.number), _are_plain(a, left.number))
        errors = errors[are_plain & (1 / limit < scale) & (scale < limit)]
    return float(np.nan_to_num(errors, nan=_NO_NUMBER, posinf=_NO_NUMBER).max(initial=0))


def _are_plain(runs: Any, number: Number) -> Any:
    """Whether each has no subnormal, and only numbers whose squares a double holds.

    The top exponent is left out too: TF32 rounds its inputs, which makes the largest of them infinite.
    """
    sizes = np.abs(runs)
    least = max(2.0 ** (1 - number.bias), 2.0**-500)
    too_large = 2.0 ** min(number.bias, 500)
    return (sizes.min(axis=1) >= least) & (sizes.max(axis=1) < too_large)
