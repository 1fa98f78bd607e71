"""AMD's entry in the registry of vendors."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from slurm_gpucheck.vendors.amd import collect, kfd, log_lines, models, reading
from slurm_gpucheck.vendors.registry import Vendor

if TYPE_CHECKING:
    from slurm_gpucheck.model.gpu_activity import ActivityReport


def sample_activity(seconds: float) -> Callable[[], "ActivityReport"]:
    from slurm_gpucheck.vendors.amd import activity  # no hook needs it

    return activity.start(seconds)


VENDOR = Vendor(
    pci_ids=models.PCI_IDS,
    start_reader=reading.start,
    read=collect.read,
    log_shapes=log_lines.GPU_SHAPES,
    crash_shapes=log_lines.CRASH_SHAPES,
    explain=log_lines.explain,
    left_for_a_test=log_lines.left_for_a_test,
    sample_activity=sample_activity,
    has_gpus=lambda: bool(kfd.read_topology().gpus()),
)
