"""One look at a GPU that a test has under load."""

from typing import NamedTuple


class LoadReading(NamedTuple):
    """A figure that the GPU does not offer is None."""

    clock_mhz: int | None = None
    temperature: int | None = None
    milliwatts: int | None = None
    reasons: int | None = None  # why the clock is held down, as the bits of ClockReason
    pcie_generation: int | None = None
