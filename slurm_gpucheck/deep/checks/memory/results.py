"""What `memory` measures on one GPU."""

from collections.abc import Sequence
from typing import NamedTuple


class MemoryResult(NamedTuple):
    free: int  # bytes
    tested: int
    patterns: int
    held: float  # seconds for which a pattern was left alone
    gbytes: float  # GB/s
    wrong: int  # words
    examples: Sequence[str]
