"""KFD, the part of the driver that programs compute through: its devices, and the processes on them."""

import os
from typing import NamedTuple

from slurm_gpucheck.probes import pci
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import node_name, rooted
from slurm_gpucheck.vendors.amd import models

_NODES = "/sys/class/kfd/kfd/topology/nodes"
_PROCESSES = "/sys/class/kfd/kfd/proc"
_FUNCTION_BITS = 0b111  # of a location_id; KFD keeps the number of the partition there


class Device(NamedTuple):
    """A whole GPU, or one partition of a GPU."""

    address: str
    device_id: str
    gpu_id: int  # its name in KFD's other files, and in rvs
    minor: int  # as in /dev/dri/renderD128
    unique_id: int
    compute_units: int
    is_instinct: bool


class Topology(NamedTuple):
    devices: tuple[Device, ...]  # in the order in which ROCm counts them; an APU's graphics are among them
    has_hidden_devices: bool  # a device cgroup keeps some from this process

    def gpus(self) -> dict[str, list[Device]]:
        """The parts of each Instinct, by its address, in bus order."""
        found: dict[str, list[Device]] = {}
        for device in self.devices:
            if device.is_instinct:
                found.setdefault(device.address, []).append(device)
        return dict(sorted(found.items()))


def read_topology() -> Topology:
    devices, has_hidden_devices = [], False
    for number in sysfs.names(rooted(_NODES)):
        folder = rooted(f"{_NODES}/{number}")
        text = sysfs.text(f"{folder}/properties")
        if text is None:
            has_hidden_devices = has_hidden_devices or os.path.lexists(f"{folder}/properties")
            continue
        pairs = (line.partition(" ") for line in text.splitlines())
        properties = {key: int(value) for key, _, value in pairs if value.isdecimal()}
        if properties.get("simd_count"):  # a CPU has none
            devices.append(_device(properties, sysfs.number(f"{folder}/gpu_id") or 0))
    return Topology(tuple(devices), has_hidden_devices)


def _device(properties: dict[str, int], gpu_id: int) -> Device:
    location = properties.get("location_id", 0)
    bus, slot = location >> 8, (location & 0xFF & ~_FUNCTION_BITS) >> 3
    address = f"{properties.get('domain', 0):04x}:{bus:02x}:{slot:02x}.0"
    device_id = f"{properties.get('device_id', 0):04x}"
    pci_class = (sysfs.text(f"{folder_of(address)}/class") or "")[:6]
    return Device(
        address,
        device_id,
        gpu_id,
        minor=properties.get("drm_render_minor", 0),
        unique_id=properties.get("unique_id", 0),
        compute_units=properties["simd_count"] // (properties.get("simd_per_cu") or 4),
        is_instinct=models.is_instinct(device_id, pci_class),
    )


def folder_of(address: str) -> str:
    return rooted(f"{pci.DEVICES}/{address}")


def uuid_of(first_part: Device) -> str:
    """As ROCm spells it. Newer drivers give each partition an id, so the card's own comes first.

    Some guests are shown no id. Such a GPU is named by its place.
    """
    own = sysfs.text(f"{folder_of(first_part.address)}/unique_id") or f"{first_part.unique_id:x}"
    return f"GPU-{own:0>16}" if own.strip("0") else f"{node_name()}/{first_part.address}"


def memory_by_pid(parts: list[Device]) -> dict[int, int]:
    """The bytes of each process that holds memory on this GPU. A process has a file for every GPU it sees."""
    held = {}
    for pid in sysfs.names(rooted(_PROCESSES)):
        files = (rooted(f"{_PROCESSES}/{pid}/vram_{part.gpu_id}") for part in parts)
        size = sum(sysfs.number(file) or 0 for file in files)
        if size and pid.isdecimal():
            held[int(pid)] = size
    return held
