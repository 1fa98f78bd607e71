"""NVML's readings of a worker's GPU under load."""

import os
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

_SAMPLE_SECONDS = 0.2
# A field of Readings -> NVML's call, and its arguments after the handle.
_CALLS: dict[str, tuple[str, tuple[int, ...]]] = {
    "clock_mhz": ("nvmlDeviceGetClockInfo", (1,)),
    "temperature": ("nvmlDeviceGetTemperature", (0,)),
    "milliwatts": ("nvmlDeviceGetPowerUsage", ()),
    "reasons": ("nvmlDeviceGetCurrentClocksThrottleReasons", ()),
    "pcie_generation": ("nvmlDeviceGetCurrPcieLinkGeneration", ()),
}


class Readings(NamedTuple):
    clock_mhz: Sequence[int] = ()
    temperature: Sequence[int] = ()
    milliwatts: Sequence[int] = ()
    reasons: Sequence[int] = ()  # why the clock is held down, as bits
    pcie_generation: Sequence[int] = ()


class Sampler:
    def __init__(self) -> None:
        import pynvml

        pynvml.nvmlInit()
        self._nvml = pynvml
        self._handle = pynvml.nvmlDeviceGetHandleByUUID(os.environ["CUDA_VISIBLE_DEVICES"])
        self._values: dict[str, list[int]] = defaultdict(list)
        self._due = 0.0

    def sample(self) -> None:
        if time.monotonic() >= self._due:
            for name, (call, arguments) in _CALLS.items():
                with suppress(self._nvml.NVMLError):
                    self._values[name].append(getattr(self._nvml, call)(self._handle, *arguments))
            self._due = time.monotonic() + _SAMPLE_SECONDS

    @property
    def readings(self) -> Readings:
        return Readings(**self._values)
