"""Modes that an admin or a job sets."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, warn
from slurm_gpucheck.checks.odd_one_out import behind_peers
from slurm_gpucheck.model.gpu_states import ComputeMode
from slurm_gpucheck.model.snapshot import Gpu


def against_profile(gpu: Gpu, mode: str, is_on: bool | None, wanted: str) -> Iterator[Finding]:
    """`wanted` is `on`, `off` or `any`."""
    actual = "on" if is_on else "off"
    if is_on is not None and wanted not in ("any", actual):
        yield fail(gpu, f"{mode} is {actual}, expected {wanted}", Action.CONFIG)


@check("ecc-mode", about_gpus=True)
def ecc_mode(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """ECC is on or off as the profile says."""
    for gpu in node.gpus:
        yield from against_profile(gpu, "ECC", gpu.ecc_mode, profile.ecc)
    if profile.ecc == "any":
        for gpu, _, _ in behind_peers(node.gpus, lambda gpu: gpu.ecc_mode):
            yield warn(gpu, "ECC is off, and on for its peers", Action.CONFIG)


@check("compute-mode", about_gpus=True, settles=True, flickers=True)
def compute_mode(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No free GPU is prohibited. One left exclusive among shared ones warns. A running job may choose."""
    of_slurm = node.slurm_order.addresses if node.slurm_order else ()
    free = [gpu for gpu in node.gpus if not node.is_in_use(gpu) and (gpu.address in of_slurm or not of_slurm)]
    about_to_be_used = node.gpus_of(node.job.gpus) if node.job and node.phase == "prolog" else ()
    modes = [gpu.compute_mode for gpu in free]
    mostly_shared = modes.count(ComputeMode.SHARED) > modes.count(ComputeMode.ONE_PROCESS)
    for gpu in free:
        if gpu.compute_mode is ComputeMode.PROHIBITED:
            yield fail(gpu, "is in prohibited compute mode", Action.CONFIG)
        elif gpu.compute_mode is ComputeMode.ONE_PROCESS and mostly_shared and gpu not in about_to_be_used:
            yield warn(gpu, "is in exclusive-process mode, unlike its peers", Action.CONFIG)
