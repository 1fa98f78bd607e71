"""The driver's readings of a worker's GPU under load."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from slurm_gpucheck.vendors import programs

_SAMPLE_SECONDS = 0.2
reader = cache(programs.load_reader)  # the driver's library is slow to start


class Readings(NamedTuple):
    clock_mhz: Sequence[int] = ()
    temperature: Sequence[int] = ()
    milliwatts: Sequence[int] = ()
    reasons: Sequence[int] = ()  # why the clock is held down, as bits
    pcie_generation: Sequence[int] = ()


class Sampler:
    def __init__(self) -> None:
        self._read = reader()
        self._values: dict[str, list[int]] = defaultdict(list)
        self._due = 0.0

    def sample(self) -> None:
        if time.monotonic() >= self._due:
            for name, value in self._read()._asdict().items():
                if value is not None:
                    self._values[name].append(value)
            self._due = time.monotonic() + _SAMPLE_SECONDS

    @property
    def readings(self) -> Readings:
        return Readings(**self._values)
