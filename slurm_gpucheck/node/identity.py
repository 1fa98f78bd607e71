"""Turning each tool's numbers and names for a GPU into its PCI address.

Slurm's index, CUDA's ordinal, the driver's index and the device file's number can all differ, and a
cgroup renumbers some of them. Only the PCI address and the UUID mean the same to everyone.
"""

import os
from collections.abc import Iterable

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import GateSettings, SlurmSettings
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.snapshot import Gpu, SlurmOrder, Snapshot
from slurm_gpucheck.probes import gres_conf
from slurm_gpucheck.probes.gres_conf import GresGpus
from slurm_gpucheck.probes.pci import normal_address

GresCache = dict[str, GresGpus]  # by the file's path and time of change


def slurm_order(config: Config, node: Snapshot, cache: GresCache) -> SlurmOrder:
    """The GPUs as Slurm numbers them: by PCI address, unless gres.conf lists files with no AutoDetect.

    Each partition of a GPU has a device file, and so a number, of its own.
    """
    files = {gpu.address: gpu.partitions or (gpu.minor,) for gpu in node.gpus if gpu.address}
    unseen = (device for device in node.gpus_on_bus if device.address not in files)
    files |= {device.address: device.partitions or (device.minor,) for device in unseen}
    devices = [(address, minor) for address in sorted(files) for minor in files[address]]
    by_address = tuple(address for address, _ in devices)
    by_minor = tuple(address for address, _ in sorted(devices, key=lambda device: device[1] or 0))
    if any(gpu.mig_mode for gpu in node.gpus):  # Slurm then numbers slices
        return SlurmOrder((), certain=False)
    chosen = config.section(GateSettings).slurm_gpu_order
    if chosen != "auto" or len(devices) < 2:
        return SlurmOrder(by_minor if chosen == "minor" else by_address)

    gres = _gres_gpus(config, node.node, cache)
    if gres is not None and not gres.minors:
        return SlurmOrder(by_address)
    address_of = {minor: address for address, minor in devices}
    if gres is None or not all(minor in address_of for minor in gres.minors):
        return SlurmOrder(by_address, certain=by_address == by_minor)
    listed = [address_of[minor] for minor in gres.minors]
    return SlurmOrder(tuple(sorted(listed) if gres.autodetect else listed))


def named_gpus(node: Snapshot, names: Iterable[str]) -> tuple[Gpu, ...]:
    """The GPUs that a person names by number, PCI address or UUID. Raises GpucheckError for any other."""
    found = {}
    for name in names:
        gpu = next((gpu for gpu in node.gpus if _is_called(gpu, name.strip().lower())), None)
        if gpu is None:
            raise GpucheckError(f"this node has no GPU {name!r:.60}: give its number, PCI address or UUID")
        found[gpu.number] = gpu
    return tuple(found.values())


def _is_called(gpu: Gpu, name: str) -> bool:
    return name in (str(gpu.number), (gpu.uuid or "").lower()) or normal_address(name) == gpu.address


def _gres_gpus(config: Config, node: str, cache: GresCache) -> GresGpus | None:
    """None if gres.conf cannot be found or read. The cache spares a hook the host-list library."""
    path = gres_conf.find(config.section(SlurmSettings).conf)
    if path is None:
        return None
    try:
        key = f"{path} {os.stat(path).st_mtime_ns}"
        if key not in cache:
            cache.clear()
            cache[key] = gres_conf.read(path, node)
    except (OSError, GpucheckError):
        return None
    return cache[key]
