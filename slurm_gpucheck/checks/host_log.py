"""Faults of the host that only the kernel's log shows."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Finding, Profile, Snapshot, check
from slurm_gpucheck.checks.kernel_log import events, judged

_LINES_OF_A_LASTING_LOCKUP = 3


@check("disk")
def disk(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No drive or array has died. A drive whose array carries on without it only warns."""
    left_arrays = [] if events(node, "failed-array") else events(node, "degraded-array")
    for event in events(node, "dead-drive"):
        has_a_copy = any(member.address.startswith(f"{event.address}n") for member in left_arrays)
        yield from judged(node, event, "drive is dead", "warn" if has_a_copy else "inspect")
    for event in events(node, "failed-array"):
        yield from judged(node, event, "array has failed", "inspect")
    for event in left_arrays:
        yield from judged(node, event, "has dropped out of its array", "warn")


@check("file-system")
def file_system(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The kernel has not shut a file system down, or made it read-only. Jobs' own images do not count."""
    for event in events(node, "file-system"):
        yield from judged(node, event, "file system stopped taking writes after an error", "inspect")


@check("lockup")
def lockup(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No CPU stays stuck in the kernel. A short lockup warns, as does the pause of a virtual machine."""
    lockups = events(node, "lockup")
    for event in lockups:
        lines = sum(other.times for other in lockups if other.address == event.address)
        goes_on = event.variant == "long" and (event.times > 1 or lines >= _LINES_OF_A_LASTING_LOCKUP)
        if goes_on or event.variant in ("endless", "hard"):
            yield from judged(node, event, "is locked up in the kernel", "reboot")
        else:
            yield from judged(node, event, "had a soft lockup", "warn")


@check("host-memory")
def host_memory(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Neither the firmware nor the kernel has logged an uncorrected error in the host's memory."""
    for event in events(node, "host-memory"):
        yield from judged(node, event._replace(times=1), "uncorrected error in host memory", "inspect")


@check("kernel-oops")
def kernel_oops(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The kernel has not crashed in the GPU's driver. A crash elsewhere warns."""
    in_the_driver = events(node, "driver-oops")
    for event in in_the_driver[:1]:  # one crash names several modules and frames
        yield from judged(node, event._replace(times=1), "crashed in the kernel", "reboot")
    if not in_the_driver:
        for event in events(node, "oops"):
            yield from judged(node, event, "the kernel had an oops", "warn")
