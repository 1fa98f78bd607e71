"""How the GPUs are divided, and how much each has to divide."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, warn
from slurm_gpucheck.checks.odd_one_out import behind_peers

_GIB = 1 << 30
_LEAST_SHARE_OF_MEMORY = 0.95  # the driver reserves a little, and not the same in each mode


@check("amd-partition", about_gpus=True, settles=True)
def partition(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each AMD GPU is in the profile's partition modes, which set the number of Slurm's GPUs."""
    for gpu in node.gpus:
        modes = {
            "compute": (gpu.compute_partition, profile.compute_partition),
            "memory": (gpu.memory_partition, profile.memory_partition),
        }
        for what, (actual, wanted) in modes.items():
            if actual and wanted not in ("any", actual.lower()):
                yield fail(gpu, f"{what} partition is {actual}, expected {wanted.upper()}", Action.CONFIG)


@check("amd-capacity", about_gpus=True)
def capacity(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No whole AMD GPU has fewer compute units or less memory than its peers."""
    whole = [gpu for gpu in node.gpus if gpu.compute_units and not gpu.partitions]
    for gpu, own, best in behind_peers(whole, lambda gpu: gpu.compute_units):
        yield warn(gpu, f"has {own} compute units, its peers have {best}", Action.INSPECT)
    for gpu, own, best in behind_peers(whole, lambda gpu: gpu.memory_bytes):
        if own < best * _LEAST_SHARE_OF_MEMORY:
            yield warn(gpu, f"has {own / _GIB:.0f} GiB, its peers have {best / _GIB:.0f}", Action.INSPECT)
