"""Turning the reader's messages, or its silence, into a Driver and Gpus."""

import errno
import os
import time
from typing import Any

from slurm_gpucheck.model.gpu_states import DriverFault, GpuTrouble
from slurm_gpucheck.model.snapshot import Driver, Gpu, PciDevice, Snapshot, Xgmi
from slurm_gpucheck.probes import pci
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.child import Child
from slurm_gpucheck.system.locations import rooted
from slurm_gpucheck.vendors.amd import gpu_metrics, kfd, models
from slurm_gpucheck.vendors.amd.reading import PARTS_BY_MODE, SYSTEM
from slurm_gpucheck.vendors.registry import ReadRequest

_SECONDS_FOR_THE_REST = 1.5
_MODULE = "/sys/module/amdgpu"
_REFUSALS = {errno.EPERM: "is refused, as during a reset", errno.EBUSY: "is inaccessible at present"}


def read(reader: Child, node: Snapshot, request: ReadRequest) -> Snapshot:
    fields: dict[str, dict[str, Any]] = {SYSTEM: {}}
    address, file, asked = SYSTEM, None, time.monotonic()
    for message in reader.messages(request.deadline - _SECONDS_FOR_THE_REST, request.silence):
        address, file, found = message
        fields.setdefault(address, {"complete": False}).update(found)
        asked = time.monotonic()
    system = fields.pop(SYSTEM)

    on_bus = [device.address for device in node.gpus_on_bus]
    not_ours = {device.address for device in node.pci if not _is_bound(device.address)}
    in_kfd = [at for at in system.get("addresses", ()) if at not in not_ours]
    numbers = {at: number for number, at in enumerate(sorted({*on_bus, *in_kfd}))}
    gpus = tuple(
        _gpu(numbers[at], at, fields[at], request.notes, has_left_the_bus=bool(on_bus) and at not in on_bus)
        for at in in_kfd
        if at in fields
    )
    if system.get("has_hidden_devices"):
        node = node._replace(pci=tuple(d if d.address in in_kfd else _as_hidden(d) for d in node.pci))

    version = sysfs.text(rooted(f"{_MODULE}/version"))  # only AMD's own build of the driver has one
    driver = Driver(vendor="amdgpu", library="KFD", version=version or f"{node.host.kernel} (the kernel's)")
    if "addresses" in system:
        driver = _with_count(driver, node, len(in_kfd))
    if reader.outcome in ("silent", "late") and file and time.monotonic() - asked >= request.silence:
        driver = driver._replace(hung_call=f"a read of {file}", hung_gpu=numbers.get(address))
    elif reader.outcome in ("silent", "late"):
        driver = driver._replace(problem="the GPUs were too slow to be read in full")
    elif reader.outcome != "ended":
        driver = driver._replace(problem=f"the GPUs could not be read: {reader.outcome}")
    return node._replace(driver=driver, gpus=gpus)


def _is_bound(address: str) -> bool:
    return pci.driver_of(address) == models.PCI_IDS.driver


def _with_count(driver: Driver, node: Snapshot, in_kfd: int) -> Driver:
    visible = [device.address for device in node.gpus_on_bus if not device.hidden]
    if in_kfd or not visible:
        return driver._replace(gpu_count=in_kfd)
    if any(map(_is_bound, visible)):
        return driver._replace(fault=DriverFault.DOES_NOT_START, fault_detail="KFD has no GPU")
    if os.path.isdir(rooted(_MODULE)):
        return driver._replace(fault=DriverFault.DOES_NOT_START, fault_detail="it has taken no GPU")
    return driver._replace(fault=DriverFault.NOT_LOADED, version=None)


def _as_hidden(device: PciDevice) -> PciDevice:
    """A GPU that the driver has, and that KFD does not show us. Its partitions have the next device files."""
    if not _is_bound(device.address):
        return device
    folder = kfd.folder_of(device.address)
    render_file = next((name for name in sysfs.names(f"{folder}/drm") if name.startswith("renderD")), None)
    if render_file is None:
        return device._replace(hidden=True)
    minor = int(render_file.removeprefix("renderD"))
    parts = PARTS_BY_MODE.get(sysfs.text(f"{folder}/current_compute_partition") or "", 0)
    files = sysfs.names(rooted("/dev/dri"))
    return device._replace(
        hidden=True,
        minor=minor,
        partitions=tuple(range(minor, minor + parts)),
        outside_container=bool(files) and render_file not in files,
    )


def _gpu(
    number: int, address: str, found: dict[str, Any], notes: dict[str, float], has_left_the_bus: bool
) -> Gpu:
    ticks, xgmi = found.pop("ticks", ()), found.pop("xgmi", None)
    of_pcie = {name: count for name, count in found.pop("pcie_counters", {}).items() if count is not None}
    is_off_the_bus = found.pop("is_off_the_bus", False)
    gpu = Gpu(number, address, **found)
    gpu = gpu._replace(
        counters=gpu.counters | of_pcie,
        xgmi=Xgmi(*xgmi) if xgmi else None,
        throttled=_throttled_since_last_check(address, ticks, notes),
    )
    if has_left_the_bus or is_off_the_bus:
        return gpu._replace(trouble=GpuTrouble.LOST, trouble_detail="the PCI bus no longer reaches it")
    if gpu.errors:
        file, code = next(iter(gpu.errors.items()))
        why = _REFUSALS.get(code, f"gives {os.strerror(code)}")
        return gpu._replace(trouble=GpuTrouble.UNREADABLE, trouble_detail=f"{file} {why}")
    return gpu


def _throttled_since_last_check(
    address: str, ticks: gpu_metrics.Values, notes: dict[str, float]
) -> dict[str, float]:
    """The firmware counts from the driver's start, so the last counts are kept in the node's state."""
    keys = [f"{address} ticks {place}" for place in range(len(ticks))]
    before = tuple(int(notes[key]) if key in notes else None for key in keys)
    notes.update({key: count for key, count in zip(keys, ticks, strict=True) if count is not None})
    return gpu_metrics.throttled_shares(before, ticks)
