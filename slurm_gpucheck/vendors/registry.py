"""What a vendor provides, and reading a node through whichever vendor made its GPUs."""

import os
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
from slurm_gpucheck.system.locations import rooted
from slurm_gpucheck.vendors import unknown_accelerators

if TYPE_CHECKING:  # a hook never loads it
    from slurm_gpucheck.model.gpu_activity import ActivityReport

Bus = tuple[PciDevice, ...]
# In a prolog or an epilog, the first of these that is set has Slurm's numbers for the job's GPUs.
SLURM_GPU_VARIABLES = ("SLURM_JOB_GPUS", "ROCR_VISIBLE_DEVICES")
USUAL_VENDOR = "nvidia"  # assumed where no GPU shows
# These folders have no reader.py. They are imported only on a node that may have such GPUs, which spares
# the hooks of all others. Each has its PCI vendor id, its PCI classes, and a folder of its driver.
ON_DEMAND = {"amd": ("0x1002", ("0x1200", "0x0380"), "/sys/class/kfd")}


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
    # Drops from the latched events those that only ask for a test, such as a reset that succeeded.
    left_for_a_test: Callable[[list[KernelEvent]], list[KernelEvent]] | None = None
    # Whether its driver's files show a GPU, where there is no bus to tell.
    has_gpus: Callable[[], bool] = lambda: False
    # In place of reader.py, for a vendor in ON_DEMAND.
    start_reader: Callable[[], Child] | None = None


@cache
def vendor(name: str) -> Vendor:
    __import__(f"{vendors.__name__}.{name}.vendor")
    found: Vendor = sys.modules[f"{vendors.__name__}.{name}.vendor"].VENDOR
    return found


def module_of(vendor_name: str, name: str) -> object:
    """A module of that vendor's folder. One that has no such module is taken to follow the usual vendor."""
    has_it = os.path.exists(f"{vendors.__path__[0]}/{vendor_name}/{name}.py")
    module = f"{vendors.__name__}.{vendor_name if has_it else USUAL_VENDOR}.{name}"
    __import__(module)
    return sys.modules[module]


def all_vendors() -> dict[str, Vendor]:
    return {name: vendor(name) for name in (*vendors.names(), *ON_DEMAND)}


def read_bus() -> Bus:
    """The GPUs and switches of the vendor that has most GPUs here, then the accelerators of no known vendor.

    Another vendor's GPU only drives a display.
    """
    classes = {pci_class for name in vendors.names() for pci_class in vendor(name).pci_ids.kinds}
    classes.update(unknown_accelerators.CLASSES, *(own for _, own, _ in ON_DEMAND.values()))
    functions = pci.functions_of(classes)
    in_demand = [
        name
        for name, (vendor_id, own, _) in ON_DEMAND.items()
        if any(function.vendor_id == vendor_id and function.pci_class in own for function in functions)
    ]
    by_vendor = []
    for name in (*vendors.names(), *in_demand):
        devices, exclude = pci.devices_of(name, vendor(name).pci_ids, functions), vendor(name).exclude
        by_vendor.append(exclude(devices) if exclude else devices)
    most = max(by_vendor, key=lambda own: (sum(d.kind == "gpu" and not d.excluded for d in own), len(own)))
    known_ids = {vendor(name).pci_ids.vendor_id for name in vendors.names()}
    known_ids.update(vendor_id for vendor_id, _, _ in ON_DEMAND.values())
    by_id = () if most else unknown_accelerators.of_other_classes()  # slow, so not on a GPU node
    return (*most, *unknown_accelerators.among(functions, known_ids), *by_id)


def candidates(bus: Bus) -> list[str]:
    """The vendor of these GPUs. Some sandboxes show no bus: there, each vendor that may have GPUs."""
    if on_bus := {device.vendor for device in bus if device.vendor}:
        return sorted(on_bus)
    with_driver = [name for name, (_, _, path) in ON_DEMAND.items() if os.path.isdir(rooted(path))]
    return [*vendors.names(), *with_driver]


def absent_vendors(bus: Bus) -> frozenset[str]:
    """Those whose folders need not be imported on this node."""
    return frozenset(ON_DEMAND).difference(candidates(bus))


def vendor_of_this_node() -> str:
    """For a process that has not read the node."""
    possible = candidates(read_bus())
    if len(possible) == 1:
        return possible[0]
    showing_gpus = (name for name in possible if vendor(name).has_gpus())
    return next(showing_gpus, USUAL_VENDOR)


def read_gpus(readers: vendors.Readers, node: Snapshot, request: ReadRequest) -> Snapshot:
    """The first of the candidates whose driver shows a GPU is the node's vendor."""
    found = node = node._replace(
        pci=tuple(device for device in node.pci if device.kind != unknown_accelerators.KIND),
        unknown_accelerators=tuple(device for device in node.pci if device.kind == unknown_accelerators.KIND),
    )
    try:
        for name in candidates(node.pci):
            if start := vendor(name).start_reader:
                readers[name] = start()
            found = vendor(name).read(readers[name], node, request)
            if found.gpus:
                return found._replace(gpus=tuple(gpu._replace(vendor=name) for gpu in found.gpus))
        return found
    finally:
        for reader in readers.values():
            reader.abandon()


def start_runtime(node: Snapshot, request: ReadRequest) -> Runtime | None:
    """For a node that has just been read, and has GPUs."""
    start = vendor(node.gpus[0].vendor).start_runtime
    return start(node, request) if start else None


def interpret(node: Snapshot) -> Snapshot:
    """A saved snapshot, ready to be judged."""
    for each in all_vendors().values():
        if each.interpret:
            node = each.interpret(node)
    return node


def explain(event: KernelEvent, config: Config) -> Meaning | None:
    meanings = (each.explain(event, config) for each in all_vendors().values() if each.explain)
    return next(filter(None, meanings), None)


def log_shapes(bus: Bus) -> tuple[LogShape, ...]:
    return tuple(shape for each in _of_node(bus) for shape in (*each.log_shapes, *each.crash_shapes))


def kinds_cured_by_reset() -> set[str]:
    return {shape.kind for each in all_vendors().values() for shape in each.log_shapes}


def left_for_a_test(bus: Bus, events: list[KernelEvent]) -> list[KernelEvent]:
    """Without the events that only asked for the test that now begins."""
    for each in _of_node(bus):
        if each.left_for_a_test:
            events = each.left_for_a_test(events)
    return events


def _of_node(bus: Bus) -> list[Vendor]:
    absent = absent_vendors(bus)
    return [vendor(name) for name in (*vendors.names(), *ON_DEMAND) if name not in absent]
