"""What a vendor provides, and reading a node through whichever vendor made its GPUs."""

import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from slurm_gpucheck import vendors
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.snapshot import KernelEvent, PciDevice, Runtime, Snapshot
from slurm_gpucheck.probes import pci
from slurm_gpucheck.probes.kmsg import LogShape
from slurm_gpucheck.probes.pci import PciIds
from slurm_gpucheck.system.child import Child

if TYPE_CHECKING:  # a hook never loads it
    from slurm_gpucheck.model.gpu_activity import ActivityReport

Bus = tuple[PciDevice, ...]


class ReadRequest(NamedTuple):
    profile: Profile
    deadline: float  # on the monotonic clock
    silence: float  # a call that is silent for this many seconds is a hung driver
    notes: dict[str, float]  # the vendor's own, kept in the node's state until the next boot
    just_booted: bool = False


class Meaning(NamedTuple):
    """What a kernel event says of a GPU."""

    verdict: str  # as for checks.kernel_log.judged
    text: str  # it follows the GPU's name


class Vendor(NamedTuple):
    """A folder's `vendor.py` holds one, as VENDOR."""

    pci_ids: PciIds
    # Adds what its reader sent to the snapshot: `driver`, `gpus`, and what it knows of `pci` and `host`.
    read: Callable[[Child, Snapshot, ReadRequest], Snapshot]
    log_shapes: tuple[LogShape, ...] = ()  # a GPU reset forgives these events
    crash_shapes: tuple[LogShape, ...] = ()  # only a reboot or a release forgives these
    # For the diagnosis of a job. None: the event is not one of its own.
    explain: Callable[[KernelEvent, Config], Meaning | None] | None = None
    # For a running job: begins to sample its GPUs for some seconds. Calling the result ends that.
    sample_activity: Callable[[float], Callable[[], "ActivityReport"]] | None = None
    # Marks as excluded those of its cards that are not there for jobs.
    exclude: Callable[[Bus], Bus] | None = None
    # Really starts the library that jobs use. None: that library was not found.
    start_runtime: Callable[[Snapshot, ReadRequest], Runtime | None] | None = None
    # Turns its own codes in a saved snapshot into our words, where they are missing.
    interpret: Callable[[Snapshot], Snapshot] | None = None


@cache
def all_vendors() -> dict[str, Vendor]:
    found = {}
    for name in vendors.names():
        __import__(f"{vendors.__name__}.{name}.vendor")
        found[name] = sys.modules[f"{vendors.__name__}.{name}.vendor"].VENDOR
    return found


def read_bus() -> Bus:
    """The GPUs and switches of the vendor that has most GPUs here. Another's only drives a display."""
    bus = pci.read_devices({name: vendor.pci_ids for name, vendor in all_vendors().items()})
    by_vendor = []
    for name, vendor in all_vendors().items():
        own = tuple(device for device in bus if device.vendor == name)
        by_vendor.append(vendor.exclude(own) if vendor.exclude else own)
    return max(by_vendor, key=lambda own: (sum(d.kind == "gpu" and not d.excluded for d in own), len(own)))


def read_gpus(readers: vendors.Readers, node: Snapshot, request: ReadRequest) -> Snapshot:
    """Some sandboxes show no bus. There, the first vendor whose driver shows a GPU is the node's."""
    try:
        found = node
        for name in _vendors_on(node.pci) or readers:
            found = all_vendors()[name].read(readers[name], node, request)
            if found.gpus:
                return found._replace(gpus=tuple(gpu._replace(vendor=name) for gpu in found.gpus))
        return found
    finally:
        for reader in readers.values():
            reader.abandon()


def start_runtime(node: Snapshot, request: ReadRequest) -> Runtime | None:
    """For a node that has just been read, and has GPUs."""
    start = all_vendors()[node.gpus[0].vendor].start_runtime
    return start(node, request) if start else None


def interpret(node: Snapshot) -> Snapshot:
    """A saved snapshot, ready to be judged."""
    for vendor in all_vendors().values():
        if vendor.interpret:
            node = vendor.interpret(node)
    return node


def explain(event: KernelEvent, config: Config) -> Meaning | None:
    meanings = (vendor.explain(event, config) for vendor in all_vendors().values() if vendor.explain)
    return next(filter(None, meanings), None)


def log_shapes() -> tuple[LogShape, ...]:
    return tuple(shape for v in all_vendors().values() for shape in (*v.log_shapes, *v.crash_shapes))


def kinds_cured_by_reset() -> set[str]:
    return {shape.kind for vendor in all_vendors().values() for shape in vendor.log_shapes}


def _vendors_on(bus: Bus) -> set[str]:
    return {device.vendor for device in bus}
