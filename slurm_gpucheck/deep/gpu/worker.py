"""The process that holds a GPU. It answers requests, one JSON line each way, until its input ends."""

import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

import pynvml

_SAMPLED = {
    "clock_mhz": ("ClockInfo", 1),
    "temperature": ("Temperature", 0),
    "milliwatts": ("PowerUsage",),
    "reasons": ("CurrentClocksThrottleReasons",),
    "pcie_generation": ("CurrPcieLinkGeneration",),
}
_SAMPLE_SECONDS = 0.2


class Sampler:
    """NVML's readings under load."""

    def __init__(self, uuid: str) -> None:
        pynvml.nvmlInit()
        self.handle, self.due = pynvml.nvmlDeviceGetHandleByUUID(uuid), 0.0
        self.readings: dict[str, list[int]] = defaultdict(list)

    def __call__(self) -> None:
        if time.monotonic() >= self.due:
            for name, (call, *arguments) in _SAMPLED.items():
                with suppress(pynvml.NVMLError):
                    self.readings[name].append(
                        getattr(pynvml, f"nvmlDeviceGet{call}")(self.handle, *arguments)
                    )
            self.due = time.monotonic() + _SAMPLE_SECONDS


class Worker:
    """Each method is a request. CUDA_VISIBLE_DEVICES holds its GPUs."""

    def __init__(self) -> None:
        self._answers = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)  # libraries print

    def _say(self, **message: Any) -> None:
        print(json.dumps(message), file=self._answers)

    def serve(self) -> None:
        for line in sys.stdin:
            request = json.loads(line)
            try:
                self._say(result=getattr(self, request.pop("test"))(**request))
            except Exception as error:
                text = f"{type(error).__name__}: {error}"
                self._say(
                    error=text, code=getattr(error, "status", None), missing=isinstance(error, ImportError)
                )

    def start(self, faults: list[str]) -> None:
        from slurm_gpucheck.deep.gpu.device import Device

        self.gpus = [Device(number, fault, self._say) for number, fault in enumerate(faults)]

    def memory(self, **options: Any) -> Any:
        from slurm_gpucheck.deep.gpu import memory

        return memory.test(self.gpus[0], **options)

    def compute(self, seconds: float) -> Any:
        from slurm_gpucheck.deep.gpu import compute

        sampler = Sampler(os.environ["CUDA_VISIBLE_DEVICES"])
        return compute.test(self.gpus[0], seconds, sampler) | {"load": sampler.readings}

    def hbm(self) -> Any:
        from slurm_gpucheck.deep.gpu import bandwidth

        return bandwidth.within(self.gpus[0])

    def host(self, address: str) -> Any:
        from slurm_gpucheck.deep.gpu import bandwidth

        sampler = Sampler(os.environ["CUDA_VISIBLE_DEVICES"])
        return bandwidth.with_host(self.gpus[0], address, sampler) | {"load": sampler.readings}

    def peers(self) -> Any:
        from slurm_gpucheck.deep.gpu import bandwidth

        return bandwidth.between(self.gpus)


if __name__ == "__main__":
    # CuPy needs a cache folder, and neither a hook nor the sweeper's job has a home to write in.
    os.environ |= {"CUPY_CACHE_DIR": tempfile.gettempdir(), "CUPY_CACHE_IN_MEMORY": "1"}
    Worker().serve()
    os._exit(0)
