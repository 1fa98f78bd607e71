"""What a node with Grace superchips adds to its snapshot. No other node loads this module."""

import re

from slurm_gpucheck.model.gpu_states import FabricState
from slurm_gpucheck.model.snapshot import Gpu, Snapshot
from slurm_gpucheck.probes import host
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted
from slurm_gpucheck.vendors.nvidia import RACK_GPU_IDS, imex_reader
from slurm_gpucheck.vendors.registry import ReadRequest

_NUMA_NODES = "/sys/devices/system/node"
_HOST_PAGES = ("FilePages", "AnonPages", "Slab")
_SIZES = ("MemTotal", "MemFree", "FilePages")


def completed(node: Snapshot, request: ReadRequest) -> Snapshot:
    """A GPU that cannot join its fabric names no domain, so its model tells that it is in a rack."""
    for_racks = {device.address for device in node.pci if device.device_id in RACK_GPU_IDS}
    gpus = []
    for gpu in node.gpus:
        has_a_fabric = gpu.fabric_state not in (None, FabricState.NO_FABRIC)
        gpu = gpu._replace(
            in_rack=bool(gpu.domain) or (gpu.address in for_racks and has_a_fabric),
            shares_host_memory=gpu.shares_host_memory or gpu.address in for_racks,
        )
        gpus.append(_without_host_pages(_with_times_down(gpu, request.notes)))
    node = node._replace(gpus=tuple(gpus), host=node.host._replace(memory_in_gpus=_memory_in_gpus()))
    if any(gpu.in_rack for gpu in gpus) or request.profile.imex != "any":
        return node._replace(host=imex_reader.read(node, request))
    return node


def _with_times_down(gpu: Gpu, notes: dict[str, float]) -> Gpu:
    keys = [f"{gpu.address} link {link} down" for link in range(len(gpu.nvlinks))]
    for key, is_up in zip(keys, gpu.nvlinks, strict=True):
        if not is_up and not gpu.mig_mode:
            notes[key] = host.uptime()
    return gpu._replace(nvlinks_last_down=tuple(notes.get(key, 0.0) for key in keys))


def _without_host_pages(gpu: Gpu) -> Gpu:
    """Where its memory is a NUMA node, the kernel may keep its own pages there. They are no leak."""
    if not gpu.unowned_bytes or gpu.memory_node is None:
        return gpu
    memory = _memory_of(gpu.memory_node)
    host_bytes = sum(memory.get(name, 0) for name in _HOST_PAGES)
    return gpu._replace(unowned_bytes=max(0, gpu.unowned_bytes - host_bytes))


def _memory_in_gpus() -> dict[str, int]:
    """Here, a NUMA node with no CPU is a GPU's memory. Under the driver's CDMM mode there is none."""
    with_cpus = _listed("has_cpu")
    everyone = _listed("has_memory") or {int(name[4:]) for name in _folders()}
    of_gpus = [_memory_of(number) for number in everyone - with_cpus] if with_cpus else []
    total, free, cached = (sum(each.get(name, 0) for each in of_gpus) for name in _SIZES)
    return {"MemTotal": total, "MemFree": free, "Cached": cached, "MemAvailable": free + cached}


def _folders() -> list[str]:
    return [name for name in sysfs.names(rooted(_NUMA_NODES)) if name[:4] == "node" and name[4:].isdecimal()]


def _listed(file: str) -> set[int]:
    """From a list such as 0-2,10."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", sysfs.text(rooted(f"{_NUMA_NODES}/{file}")) or "")
    return {number for first, last in ranges for number in range(int(first), int(last or first) + 1)}


def _memory_of(numa_node: int) -> dict[str, int]:
    text = sysfs.text(rooted(f"{_NUMA_NODES}/node{numa_node}/meminfo")) or ""
    return {name: int(kib) * 1024 for name, kib in re.findall(r"(\w+): +(\d+) kB", text)}
