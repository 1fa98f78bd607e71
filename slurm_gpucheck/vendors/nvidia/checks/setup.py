"""How the driver and its GPUs are set up."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, warn
from slurm_gpucheck.checks.gpu_modes import against_profile

_LACKS = {"peermem": "nvidia_peermem is not loaded", "dmabuf": "DMA-BUF is not available"}


@check("persistence", about_gpus=True)
def persistence(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Without persistence mode every check is slow, and ECC counts are lost between jobs."""
    off = [gpu for gpu in node.gpus if gpu.persistence is not None and not gpu.persistence]
    if off:
        yield warn(None, f"persistence mode is off on {len(off)} of {len(node.gpus)} GPUs", Action.CONFIG)


@check("mig-mode", about_gpus=True, settles=True)
def mig_mode(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """MIG is on or off as the profile says."""
    for gpu in node.gpus:
        yield from against_profile(gpu, "MIG", gpu.mig_mode, profile.mig)


@check("gpudirect", settles=True)
def gpudirect(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """GPUDirect RDMA has the peermem module, or DMA-BUF: the open driver on Linux 5.12 or later."""
    wanted = [way for way in _LACKS if profile.gpudirect in (way, "either")]
    if wanted and node.gpus and not any(way in node.host.gpudirect for way in wanted):
        yield fail(None, f"no GPUDirect RDMA: {' and '.join(_LACKS[way] for way in wanted)}", Action.CONFIG)
