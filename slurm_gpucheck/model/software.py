"""A vendor's share of a node's inventory."""

from typing import NamedTuple

from slurm_gpucheck.model.results import Finding


class RuntimeDevice(NamedTuple):
    """A GPU as the library that jobs compute with shows it."""

    name: str
    capability: str
    sms: int
    memory_mib: int


class Software(NamedTuple):
    host_facts: dict[str, str]
    gpu_facts: dict[str, str]  # these cannot be read where a cgroup hides the GPUs
    findings: tuple[Finding, ...] = ()
    devices: tuple[RuntimeDevice, ...] = ()
