"""Spells out of service as NumPy columns, since there can be a million."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


class Numbering:
    """Gives each new name the next number, so that a column of names can be one of numbers."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = defaultdict(count().__next__)

    def numbers_of(self, names: Collection[str]) -> Numbers:
        return np.fromiter(map(self._numbers.__getitem__, names), np.int64, len(names))

    @property
    def names(self) -> list[str]:
        """In the order of their numbers."""
        return list(self._numbers)


class Columns(NamedTuple):
    nodes: Numbers
    starts: Floats
    ends: Floats
    causes: Numbers

    @property
    def size(self) -> int:
        return len(self.nodes)

    def at(self, rows: Numbers) -> "Columns":
        return Columns(self.nodes[rows], self.starts[rows], self.ends[rows], self.causes[rows])

    def where(self, is_kept: Mask) -> "Columns":
        return self if is_kept.all() else self.at(np.flatnonzero(is_kept))

    def followed_by(self, more: "Columns") -> "Columns":
        return Columns._make(map(np.concatenate, zip(self, more, strict=True)))


def is_among(numbers: Numbers, names: Sequence[str], wanted: Collection[str]) -> Mask:
    """For each number, whether the name that it stands for is wanted."""
    return np.array([name in wanted for name in names], bool)[numbers]
