"""Modes that an admin sets."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, warn
from slurm_gpucheck.checks.odd_one_out import behind_peers


@check("persistence")
def persistence(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Without persistence mode every check is slow, and ECC counts are lost between jobs."""
    off = [gpu for gpu in node.gpus if gpu.persistence is not None and not gpu.persistence]
    if off:
        yield warn(None, f"persistence mode is off on {len(off)} of {len(node.gpus)} GPUs", Action.CONFIG)


@check("ecc-mode")
def ecc_mode(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """ECC is on or off as the profile says."""
    yield from _against_profile(node, "ECC", "ecc_mode", profile.ecc)
    for gpu, _, _ in behind_peers(node.gpus, lambda gpu: gpu.ecc_mode) if profile.ecc == "any" else ():
        yield warn(gpu, "ECC is off, and on for its peers", Action.CONFIG)


@check("mig-mode", settles=True)
def mig_mode(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """MIG is on or off as the profile says."""
    return _against_profile(node, "MIG", "mig_mode", profile.mig)


def _against_profile(node: Snapshot, what: str, field: str, wanted: str) -> Iterator[Finding]:
    for gpu in node.gpus:
        actual = {True: "on", False: "off"}.get(getattr(gpu, field))
        if actual and wanted not in ("any", actual):
            yield fail(gpu, f"{what} is {actual}, expected {wanted}", Action.CONFIG)
