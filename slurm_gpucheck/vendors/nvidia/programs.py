"""How a CUDA program is given its GPUs, and NVML's readings of one under load."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from slurm_gpucheck.model.gpu_part import Part
from slurm_gpucheck.model.load_reading import LoadReading
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.model.toolkit import Toolkit
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted
from slurm_gpucheck.vendors.nvidia import mig

TOOLKIT = Toolkit("CUDA", torch_build="cuda", runs_cupy=True)
_VARIABLE = "CUDA_VISIBLE_DEVICES"
VARIABLES = (_VARIABLE,)
# A field of LoadReading -> NVML's call, and its arguments after the handle.
_CALLS: dict[str, tuple[str, tuple[int, ...]]] = {
    "clock_mhz": ("nvmlDeviceGetClockInfo", (1,)),
    "temperature": ("nvmlDeviceGetTemperature", (0,)),
    "milliwatts": ("nvmlDeviceGetPowerUsage", ()),
    "reasons": ("nvmlDeviceGetCurrentClocksThrottleReasons", ()),
    "pcie_generation": ("nvmlDeviceGetCurrPcieLinkGeneration", ()),
}


def parts_of(gpu: Gpu, environ: Mapping[str, str]) -> list[Part]:
    if not (gpu.mig_mode and gpu.uuid):
        return []
    return mig.instances_of(
        gpu.uuid, [name.strip().lower() for name in environ.get(_VARIABLE, "").split(",")]
    )


def environment_for(uuids: Sequence[str]) -> dict[str, str]:
    return {_VARIABLE: ",".join(uuids)}


def visible(uuids: Sequence[str], environ: Mapping[str, str]) -> list[int] | None:
    if _VARIABLE not in environ:
        return None
    chosen: list[int] = []
    for entry in environ[_VARIABLE].split(","):
        name = entry.strip().lower()
        if name.isdecimal():
            matches = [int(name)] if int(name) < len(uuids) else []
        else:
            matches = [place for place, uuid in enumerate(uuids) if name and uuid.lower().startswith(name)]
        if len(matches) != 1 or matches[0] in chosen:  # CUDA stops at the first entry that it cannot use
            break
        chosen.append(matches[0])
    return chosen


def all_addresses() -> list[str]:
    return sorted(sysfs.names(rooted("/proc/driver/nvidia/gpus")))


def load_reader() -> Callable[[], LoadReading]:
    if os.environ[_VARIABLE].startswith(mig.PREFIX):  # an instance has no clock, power or heat of its own
        return LoadReading
    import pynvml

    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByUUID(os.environ[_VARIABLE])

    def read() -> LoadReading:
        values = {}
        for name, (call, arguments) in _CALLS.items():
            with suppress(pynvml.NVMLError):
                values[name] = getattr(pynvml, call)(handle, *arguments)
        return LoadReading(**values)

    return read
