"""Running on the CPUs near a PCI device, so that the kernel places our memory near it too."""

import os

from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted


def move_near(address: str) -> bool:
    """False where the machine does not tell, as many virtual ones do not, or our job has no CPU there."""
    device = rooted(f"/sys/bus/pci/devices/{address}")
    spans = (span.split("-") for span in (sysfs.text(f"{device}/local_cpulist") or "").split(",") if span)
    near = {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}
    allowed = near & os.sched_getaffinity(0)
    if allowed:
        os.sched_setaffinity(0, allowed)
    return bool(allowed) and sysfs.text(f"{device}/numa_node") != "-1"
