"""Turning the NVML child's messages, or its silence, into a Driver and Gpus."""

import time
from typing import Any

from slurm_gpucheck.model.gpu_states import DriverFault
from slurm_gpucheck.model.snapshot import Driver, Gpu, Snapshot
from slurm_gpucheck.probes import processes
from slurm_gpucheck.system.child import DIED, Child
from slurm_gpucheck.vendors.nvidia.reader import SYSTEM
from slurm_gpucheck.vendors.registry import Bus, ReadRequest

_STARTING_CALLS = ("nvmlInit", "nvmlDeviceGetCount", "nvmlDeviceGetHandleByIndex")
# Without persistence mode those calls set up each GPU afresh. NVIDIA gives 1 to 3 s for one.
_COLD_START_SECONDS_PER_GPU = 3.0
_WARM_START_SECONDS_PER_GPU = 0.75  # persistence mode may have been switched off since we last saw it
_SECONDS_FOR_THE_REST = 1.5


def collect(reader: Child, node: Snapshot, request: ReadRequest) -> tuple[Driver, tuple[Gpu, ...]]:
    fields: dict[int, dict[str, Any]] = {SYSTEM: {}}
    number, call, asked = SYSTEM, None, time.monotonic()
    deadline = request.deadline - _SECONDS_FOR_THE_REST
    warm_start_limit = request.silence + _WARM_START_SECONDS_PER_GPU * len(node.gpus_on_bus)
    cold_start_limit = request.silence + _COLD_START_SECONDS_PER_GPU * len(node.gpus_on_bus)

    def listen(silence: float) -> None:
        nonlocal number, call, asked
        for message in reader.receive(deadline, silence):
            number, call, found = message
            fields.setdefault(number, {"complete": False}).update(found)
            asked = time.monotonic()

    is_cold = False
    while reader.outcome == "running":
        listen(warm_start_limit if call in _STARTING_CALLS else request.silence)
        if reader.outcome in ("silent", "late") and call in _STARTING_CALLS and not _is_persistent(request):
            is_cold, reader.outcome = True, "running"
            listen(max(0.0, cold_start_limit - (time.monotonic() - asked)))

    driver, waited = Driver(**fields.pop(SYSTEM)), time.monotonic() - asked
    gpus = tuple(Gpu(index, **found) for index, found in fields.items())
    if any(gpu.persistence is not None for gpu in gpus):
        request.notes["persistence"] = all(gpu.persistence for gpu in gpus)
    hung = driver._replace(hung_call=call, hung_gpu=None if number == SYSTEM else number)
    if reader.outcome == "ended":
        return driver, gpus
    if reader.outcome == DIED and call == "nvmlInit":
        detail = "libnvidia-ml.so.1 crashes as it loads"
        return driver._replace(fault=DriverFault.BROKEN_LIBRARY, fault_detail=detail), gpus
    if reader.outcome not in ("silent", "late"):
        return driver._replace(problem=f"NVML could not be read: {reader.outcome}"), gpus
    if is_cold and call in _STARTING_CALLS:
        from slurm_gpucheck.vendors.slow_start import is_stuck

        if is_stuck(reader, waited, cold_start_limit, request.notes, "nvml"):
            return hung, gpus
        return driver._replace(problem="NVML starts too slowly to be read: switch persistence mode on"), gpus
    if call and waited >= request.silence:
        return hung, gpus
    return driver._replace(problem="NVML was too slow to be read in full"), gpus


def _is_persistent(request: ReadRequest) -> bool:
    """As far as can be told without NVML."""
    was_on = request.notes.get("persistence", True)
    return bool(was_on and not request.just_booted and processes.find("nvidia-persistenced"))


def with_addresses(gpus: tuple[Gpu, ...], bus: Bus) -> tuple[Gpu, ...]:
    """A lost GPU cannot tell its address, but NVML numbers GPUs in bus order, so what is left tells it."""
    visible = sorted(d.address for d in bus if d.kind == "gpu" and not d.excluded and not d.hidden)
    left = [address for address in visible if all(gpu.address != address for gpu in gpus)]
    unnamed = [gpu.number for gpu in gpus if not gpu.address]
    if len(left) == len(unnamed):
        found = dict(zip(unnamed, left, strict=True))
    else:  # a reading that was cut short
        found = {n: visible[n] for n in unnamed if n < len(visible) and visible[n] in left}
    return tuple(gpu._replace(address=found.get(gpu.number, gpu.address)) for gpu in gpus)
