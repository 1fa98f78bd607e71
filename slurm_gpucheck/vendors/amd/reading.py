"""Reading each GPU's files. It runs in a child, which names each file before it reads it.

`xgmi_error` is never read, as a read clears it.
"""

import os
import time
from typing import Any

from slurm_gpucheck.probes import pci
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.child import Child, Send
from slurm_gpucheck.system.files import MIB
from slurm_gpucheck.system.locations import rooted
from slurm_gpucheck.vendors.amd import gpu_metrics, kfd, models, ras
from slurm_gpucheck.vendors.amd.gpu_files import GpuFiles
from slurm_gpucheck.vendors.amd.gpu_metrics import Metrics

SYSTEM = ""  # in place of a GPU's address
PARTS_BY_MODE = {"DPX": 2, "TPX": 3, "QPX": 4, "CPX": 8}  # SPX is a whole GPU
_WIDTH_OF_A_DEAD_LINK = 63  # a device that is gone reads as all ones
_IDLE_BYTES = 300 * MIB  # an idle MI300X uses 284 MiB
_NOTABLE_BYTES = 512 * MIB
_TEARDOWN_SECONDS, _TEARDOWN_POLL_SECONDS = 3.0, 0.2


def start() -> Child:
    """Its messages are (address, the file about to be read or None, fields read)."""
    return Child(_read_all)


def _read_all(send: Send) -> None:
    send((SYSTEM, "KFD's topology", {}))
    topology = kfd.read_topology()
    gpus = topology.gpus()
    send((SYSTEM, None, {"addresses": list(gpus), "has_hidden_devices": topology.has_hidden_devices}))
    teardown_deadline = time.monotonic() + _TEARDOWN_SECONDS
    for address, parts in gpus.items():
        _read_gpu(send, address, parts, teardown_deadline)


def _read_gpu(send: Send, address: str, parts: list[kfd.Device], teardown_deadline: float) -> None:
    files = GpuFiles(address, lambda name: send((address, name, {})))
    send((address, None, _identity(files, parts)))
    metrics, memory_bytes = files.metrics(), files.number("mem_info_vram_total")
    fields: dict[str, Any] = {"memory_bytes": memory_bytes, "ticks": metrics.ticks}
    fields |= ras.read_counts(files) | ras.read_bad_pages(files, memory_bytes)
    fields |= _heat_and_power(files, metrics) | _holders(files, parts, teardown_deadline)
    fields |= _pcie(files, metrics, parts[0].device_id)
    fields["xgmi"] = _xgmi(files, metrics, parts[0].device_id)
    is_asleep = files.text("power/runtime_status") == "suspended"  # it then refuses most reads
    fields |= {"power_saving": is_asleep, "errors": {} if is_asleep else files.errors, "complete": True}
    send((address, None, fields))


def _identity(files: GpuFiles, parts: list[kfd.Device]) -> dict[str, Any]:
    first = parts[0]
    mode = files.text("current_compute_partition")
    is_partitioned = len(parts) > 1 or mode in PARTS_BY_MODE
    return {
        "name": _product_name(files) or models.name_of(first.device_id),
        "uuid": kfd.uuid_of(first),
        "serial": files.text("serial_number") or None,
        "vbios": files.text("vbios_version"),
        "part_number": files.text("product_number"),
        "minor": first.minor,
        "partitions": tuple(part.minor for part in parts) if is_partitioned else (),
        "tool_ids": tuple(part.gpu_id for part in parts),
        "compute_units": sum(part.compute_units for part in parts),
        "compute_partition": mode,
        "memory_partition": files.text("current_memory_partition"),
        "shares_host_memory": first.device_id in models.WITH_HOST_MEMORY,
    }


def _product_name(files: GpuFiles) -> str | None:
    """Some boards give only a code name here."""
    name = files.text("product_name") or ""
    return name if name.startswith("AMD Instinct") else None


def _heat_and_power(files: GpuFiles, metrics: Metrics) -> dict[str, Any]:
    hot_spot, memory = metrics.temperatures or (None, None)
    limit, default = files.limit_watts(), files.limit_watts("cap_default")
    return {
        "temperature": max(_given(files.temperature(), hot_spot), default=None),
        "slowdown_temperature": files.temperature("crit"),
        "memory_temperature": max(_given(files.memory_temperature(), memory), default=None),
        "memory_temperature_limit": files.memory_temperature("crit"),
        "power_limit": float(limit) if limit else None,
        "power_default": float(default) if default else None,
    }


def _pcie(files: GpuFiles, metrics: Metrics, device_id: str) -> dict[str, Any]:
    """The bus shows the link to a bridge inside the GPU. Only the firmware knows the link to the host."""
    width, _ = metrics.pcie_link or (None, None)
    recoveries, replays, rollovers = metrics.pcie_errors or (None, None, None)
    is_virtual = device_id in models.VIRTUAL_FUNCTIONS
    bus_width = None if is_virtual else pci.link_width(files.folder)
    generation = pcie_generation(files, metrics, is_virtual)
    return {
        "pcie_width": min(_given(width or None, bus_width), default=None),
        "pcie_generation": generation if models.has_steady_pcie_speed(device_id) else None,
        "pcie_replays": max(_given(files.number("pcie_replay_count"), replays), default=None),
        "pcie_counters": {"pcie_recoveries": recoveries, "pcie_rollovers": rollovers},
        "is_off_the_bus": not is_virtual and files.number("current_link_width") == _WIDTH_OF_A_DEAD_LINK,
    }


def pcie_generation(files: GpuFiles, metrics: Metrics, is_virtual: bool) -> int | None:
    _, tenths = metrics.pcie_link or (None, None)
    on_bus = None if is_virtual else pci.link_generation(files.folder)
    return min(_given(pci.GENERATIONS.get((tenths or 0) / 10), on_bus), default=None)


def _xgmi(files: GpuFiles, metrics: Metrics, device_id: str) -> tuple[Any, ...]:
    """The fields of Xgmi. A guest is shown no link as up, whatever their state."""
    states = metrics.xgmi_states
    up = states.count(gpu_metrics.LINK_UP)
    down = tuple(link for link, state in enumerate(states) if state == gpu_metrics.LINK_DOWN)
    is_known = up > 0 or (bool(down) and device_id not in models.VIRTUAL_FUNCTIONS)
    if any(state not in (gpu_metrics.LINK_UP, gpu_metrics.LINK_DOWN, None) for state in states):
        is_known = False
    hive = files.text("xgmi_hive_info/xgmi_hive_id") or ""
    to_each_peer = (files.text("xgmi_num_links") or "").split()
    found = sum(links != "00" for links in to_each_peer) if to_each_peer else None  # at least this many
    width, gbits = metrics.xgmi_link or (None, None)
    return hive, found, up if is_known else None, down if is_known else (), width or None, gbits or None


def _holders(files: GpuFiles, parts: list[kfd.Device], deadline: float) -> dict[str, Any]:
    """The driver frees a process's memory some time after it has ended, so that is waited for."""
    earlier_unowned = None
    while True:
        used = files.number("mem_info_vram_used")  # first: a process that starts must not leave bytes unowned
        held = kfd.memory_by_pid(parts)
        unowned = max(0, (used or 0) - _IDLE_BYTES - sum(held.values()))
        has_moved = unowned != earlier_unowned  # it rises when KFD drops a process ahead of its memory
        is_being_freed = any(map(_has_ended, held)) or (not held and unowned > _NOTABLE_BYTES and has_moved)
        if not is_being_freed or time.monotonic() > deadline:
            return {"pids": tuple(sorted(held)), "unowned_bytes": None if used is None else unowned}
        earlier_unowned = unowned
        time.sleep(_TEARDOWN_POLL_SECONDS)


def _has_ended(pid: int) -> bool:
    folder = rooted(f"/proc/{pid}")
    return not os.path.isdir(folder) or "State:\tZ" in (sysfs.text(f"{folder}/status") or "")


def _given(*values: int | None) -> list[int]:
    return [value for value in values if value is not None]
