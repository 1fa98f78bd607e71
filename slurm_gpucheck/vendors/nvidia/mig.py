"""The MIG instances of a GPU, as NVML shows them to this process."""

import time
from collections.abc import Collection
from typing import Any, NamedTuple

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.gpu_part import Part
from slurm_gpucheck.system.child import Child, Send

PREFIX = "MIG-"  # of an instance's UUID
_SECONDS = 20.0


class _Instance(NamedTuple):
    uuid: str
    name: str  # the card's, and the profile, as in `NVIDIA A100 80GB PCIe MIG 1g.10gb`
    gpu_instance: int  # its compute instances share its memory
    pids: tuple[int, ...] | None


def instances_of(gpu_uuid: str, chosen: Collection[str]) -> list[Part]:
    """`chosen` has UUIDs in lower case. Raises GpucheckError."""
    child = Child(lambda send: _read(gpu_uuid, send))
    found = [_Instance(*row) for row in child.messages(time.monotonic() + _SECONDS)]
    if child.outcome != "ended":
        raise GpucheckError(f"NVML does not list its MIG instances ({child.outcome})")
    gpu_instances = [instance.gpu_instance for instance in found]
    return [
        Part(
            instance.uuid,
            f"instance {instance.uuid}",
            instance.name.rpartition(" ")[2],
            is_chosen=instance.uuid.lower() in chosen,
            pids=instance.pids,
            shares_memory=gpu_instances.count(instance.gpu_instance) > 1,
        )
        for instance in found
    ]


def _read(gpu_uuid: str, send: Send) -> None:
    import pynvml

    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByUUID(gpu_uuid)
    try:
        slots = pynvml.nvmlDeviceGetMaxMigDeviceCount(card)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
        return
    for slot in range(slots):
        try:
            handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, slot)
        except pynvml.NVMLError_NotFound:  # empty, or hidden by a cgroup
            continue
        uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
        send((uuid, name, pynvml.nvmlDeviceGetGpuInstanceId(handle), _pids(pynvml, handle)))


def _pids(pynvml: Any, handle: object) -> tuple[int, ...] | None:
    try:
        return tuple(process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle))
    except pynvml.NVMLError:
        return None
