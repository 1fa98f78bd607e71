"""Turning the NVML child's messages, or its silence, into a Driver and Gpus."""

from typing import Any

from slurm_gpucheck.model.snapshot import Driver, Gpu, PciDevice
from slurm_gpucheck.system.child import Child
from slurm_gpucheck.vendors.nvidia.nvml_reader import SYSTEM


def collect(reader: Child, deadline: float, silence: float) -> tuple[Driver, tuple[Gpu, ...]]:
    fields: dict[int, dict[str, Any]] = {SYSTEM: {}}
    number, call = SYSTEM, None
    for number, call, found in reader.messages(deadline, silence):  # noqa: B007 - the last call is wanted
        fields.setdefault(number, {"complete": False}).update(found)
    driver = Driver(**fields.pop(SYSTEM))
    if reader.outcome == "silent" and call:
        driver = driver._replace(hung_call=call, hung_gpu=None if number == SYSTEM else number)
    elif reader.outcome in ("silent", "late"):
        driver = driver._replace(problem="NVML was too slow to be read in full")
    elif reader.outcome != "ended":
        driver = driver._replace(problem=f"NVML could not be read: {reader.outcome}")
    return driver, tuple(Gpu(number, **found) for number, found in fields.items())


def with_addresses(gpus: tuple[Gpu, ...], bus: tuple[PciDevice, ...]) -> tuple[Gpu, ...]:
    """A lost GPU cannot tell its address, but NVML numbers GPUs in bus order, so what is left tells it."""
    visible = sorted(d.address for d in bus if d.kind == "gpu" and not d.excluded and not d.hidden)
    left = [address for address in visible if all(gpu.address != address for gpu in gpus)]
    unnamed = [gpu.number for gpu in gpus if not gpu.address]
    if len(left) == len(unnamed):
        found = dict(zip(unnamed, left, strict=True))
    else:  # a reading that was cut short
        found = {n: visible[n] for n in unnamed if n < len(visible) and visible[n] in left}
    return tuple(gpu._replace(address=found.get(gpu.number, gpu.address)) for gpu in gpus)
