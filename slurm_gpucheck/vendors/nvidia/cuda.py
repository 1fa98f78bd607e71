"""Really starting CUDA, as a job would. No context is made, so no GPU's memory or time is taken."""

import os
import time

from slurm_gpucheck.model.results import Action
from slurm_gpucheck.model.snapshot import Runtime, Snapshot
from slurm_gpucheck.system.child import DIED, Child, Send
from slurm_gpucheck.vendors.registry import ReadRequest
from slurm_gpucheck.vendors.slow_start import is_stuck

_LIBRARY = "libcuda.so.1"
_SECONDS_FOR_THE_REST = 2.0
_HUNG_SECONDS = 25.0  # and more for each GPU, without persistence mode
_COLD_START_SECONDS_PER_GPU = 3.0
_NO_DEVICE = 100
# CUDA's errors, from cuda.h. Any other means that the driver is in a bad state.
_OUR_OWN_TROUBLE = {
    2: "the host is out of memory",
    34: "the libcuda that was found is the toolkit's stub",
    304: "a system call was refused",
    800: "this process may not use it",
    **dict.fromkeys(range(805, 811), "the MPS daemon refused this process"),
}
_SETUP_FAULTS = {
    35: "the driver is too old for its library",
    802: "the system is not ready; is the fabric manager running?",
    803: "its library does not match the kernel's driver",
    804: "a compatibility library does not support these GPUs",
}


def start(node: Snapshot, request: ReadRequest) -> Runtime | None:
    """None if this process cannot find libcuda, which says nothing of jobs."""
    cold_gpus = sum(not gpu.persistence for gpu in node.gpus)
    limit = _HUNG_SECONDS + _COLD_START_SECONDS_PER_GPU * cold_gpus
    child, began, answer = Child(_start), time.monotonic(), {}
    while child.outcome == "running":
        for message in child.receive(min(request.deadline - _SECONDS_FOR_THE_REST, began + limit)):
            answer.update(message)
    if child.outcome == "late":
        if is_stuck(child, time.monotonic() - began, limit, request.notes, "cuda"):
            return Runtime("CUDA", fault=f"cuInit has not returned in {limit:g} s", action=Action.REBOOT)
        return Runtime("CUDA", problem=f"it did not start in {time.monotonic() - began:.0f} s")
    child.abandon()
    if child.outcome == DIED:
        return Runtime("CUDA", fault=f"{_LIBRARY} crashes as it starts", action=Action.CONFIG)
    if child.outcome != "ended":
        return Runtime("CUDA", problem=child.outcome)
    if "damage" in answer:
        return Runtime("CUDA", fault=answer["damage"], action=Action.CONFIG)
    return _meaning(answer["error"], answer["count"], node) if answer else None


def _meaning(error: int, count: int, node: Snapshot) -> Runtime | None:
    if any(gpu.mig_mode for gpu in node.gpus) and error in (0, _NO_DEVICE):  # CUDA then counts slices
        return Runtime("CUDA")
    if error == 0:
        return Runtime("CUDA", gpu_count=count)
    if error in _OUR_OWN_TROUBLE:
        return Runtime("CUDA", problem=f"{_OUR_OWN_TROUBLE[error]} (error {error})")
    if error in _SETUP_FAULTS:
        return Runtime("CUDA", fault=f"{_SETUP_FAULTS[error]} (error {error})", action=Action.CONFIG)
    return Runtime("CUDA", fault=f"cuInit gives error {error}", action=Action.REBOOT)


def _start(send: Send) -> None:
    import ctypes

    from slurm_gpucheck.vendors.nvidia import libraries

    os.setsid()  # Slurm kills a hook's process group, and a slow start must be left to finish
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # an epilog has its job's, which may be empty
    try:
        cuda = ctypes.CDLL(_LIBRARY)
    except OSError:
        if damage := libraries.damage(_LIBRARY):
            send({"damage": damage})
        return
    count = ctypes.c_int(0)
    error = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
    send({"error": error, "count": count.value})
