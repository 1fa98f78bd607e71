"""NVIDIA's entry in the registry of vendors."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from slurm_gpucheck.model.snapshot import Runtime, Snapshot
from slurm_gpucheck.probes.pci import PciIds
from slurm_gpucheck.system.child import Child
from slurm_gpucheck.vendors.nvidia import RACK_GPU_IDS, codes, driver_files, log_lines, nvml, xid_table
from slurm_gpucheck.vendors.registry import ReadRequest, Vendor

if TYPE_CHECKING:
    from slurm_gpucheck.model.gpu_activity import ActivityReport


def read(reader: Child, node: Snapshot, request: ReadRequest) -> Snapshot:
    host = driver_files.with_driver_facts(node, request)
    driver, gpus = nvml.collect(reader, node, request)
    bus = node.pci
    if driver.gpu_count is not None and not driver.hung_call:
        bus = driver_files.with_absences(bus, {gpu.address for gpu in gpus}, request.deadline)
    driver = driver._replace(version=driver_files.driver_version())
    node = codes.interpret(
        node._replace(driver=driver, gpus=nvml.with_addresses(gpus, bus), pci=bus, host=host)
    )
    has_rack_gpus = any(device.device_id in RACK_GPU_IDS for device in bus)
    if has_rack_gpus or any(gpu.shares_host_memory or gpu.domain for gpu in gpus):
        from slurm_gpucheck.vendors.nvidia import superchip

        return superchip.completed(node, request)
    return node


def start_runtime(node: Snapshot, request: ReadRequest) -> Runtime | None:
    from slurm_gpucheck.vendors.nvidia import cuda  # a healthy prolog never needs it

    return cuda.start(node, request)


def sample_activity(seconds: float) -> Callable[[], "ActivityReport"]:
    from slurm_gpucheck.vendors.nvidia import activity  # no hook needs it

    return activity.start(seconds)


VENDOR = Vendor(
    pci_ids=PciIds("0x10de", {"0x0300": "gpu", "0x0302": "gpu", "0x0680": "nvswitch"}, driver="nvidia"),
    read=read,
    log_shapes=log_lines.GPU_SHAPES,
    crash_shapes=log_lines.CRASH_SHAPES,
    explain=xid_table.explain,
    sample_activity=sample_activity,
    exclude=driver_files.without_old_display_cards,
    start_runtime=start_runtime,
    interpret=codes.interpret,
)
