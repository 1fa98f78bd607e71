"""What NVIDIA's kernel driver shows in /proc and /sys, and its daemons."""

import os
import time

from slurm_gpucheck.model.snapshot import Host, PciDevice, Snapshot
from slurm_gpucheck.probes import pci, processes
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.child import Child, Send
from slurm_gpucheck.system.locations import rooted
from slurm_gpucheck.vendors.registry import Bus, ReadRequest

_MODULES = ("nvidia", "nvidia_peermem", "nv_peer_mem", "efa_nv_peermem")
_FIRST_TURING_ID = "1e00"  # the open driver takes no older card
_EXPLAIN_SECONDS = 2.0


def driver_version() -> str | None:
    return sysfs.text(rooted("/sys/module/nvidia/version"))


def with_driver_facts(node: Snapshot, request: ReadRequest) -> Host:
    banner = sysfs.text(rooted("/proc/driver/nvidia/version"))
    host = node.host._replace(
        modules=tuple(module for module in _MODULES if os.path.isdir(rooted(f"/sys/module/{module}"))),
        job_modules=("nvidia_uvm",),
        open_driver=None if banner is None else "Open Kernel Module" in banner,
    )
    if request.profile.fabric_manager or any(device.kind == "nvswitch" for device in node.pci):
        pid = processes.find("nv-fabricmanager", int(request.notes.get("fabric_manager", 0)))
        request.notes["fabric_manager"] = pid
        host = host._replace(fabric_manager=pid)
    return host


def without_old_display_cards(bus: Bus) -> Bus:
    """A driver for new compute cards leaves alone an old card that is only there for the console."""

    def is_old(device: PciDevice) -> bool:
        return device.device_id < _FIRST_TURING_ID

    def is_left_alone(device: PciDevice) -> bool:
        known = os.path.isdir(rooted(f"/proc/driver/nvidia/gpus/{device.address}"))
        return device.drives_a_display and is_old(device) and not known and not pci.driver_of(device.address)

    if all(is_old(device) for device in bus if device.kind == "gpu"):
        return bus
    return tuple(device._replace(excluded=True) if is_left_alone(device) else device for device in bus)


def with_absences(bus: Bus, seen: set[str], deadline: float) -> Bus:
    """Marks those GPUs unseen by NVML that are absent on purpose."""
    unseen = [d for d in bus if d.kind == "gpu" and not d.excluded and d.address not in seen]
    if not unseen:
        return bus

    def explain(send: Send) -> None:  # these files take the driver's lock
        for device in unseen:
            send((device.address, tuple(_explained(device))))

    explained = dict(Child(explain).messages(min(deadline, time.monotonic() + _EXPLAIN_SECONDS)))
    return tuple(PciDevice(*explained.get(device.address, device)) for device in bus)


def _explained(device: PciDevice) -> PciDevice:
    lines = (sysfs.text(rooted(f"/proc/driver/nvidia/gpus/{device.address}/information")) or "").splitlines()
    facts = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    minor = facts.get("Device Minor", "")
    device_file = rooted(f"/dev/nvidia{minor}")
    kept_from_us = os.path.exists(rooted("/dev/nvidiactl")) and not os.access(device_file, os.R_OK)
    hidden = kept_from_us and pci.driver_of(device.address) == "nvidia"
    return device._replace(
        excluded=facts.get("GPU Excluded") == "Yes",
        hidden=hidden,
        outside_container=hidden and not os.path.exists(device_file),
        minor=int(minor) if minor.isdecimal() else None,
    )
