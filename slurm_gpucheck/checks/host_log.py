"""Faults of the host that only the kernel's log shows."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Finding, Profile, Snapshot, check, setting
from slurm_gpucheck.checks.host_findings import searched
from slurm_gpucheck.checks.kernel_log import events, judged

_LINES_OF_A_LASTING_LOCKUP = 3


@check("disk")
def disk(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No drive or array has died, or had I/O errors. A drive that its array can do without only warns."""
    left_arrays = [] if events(node, "failed-array") else events(node, "degraded-array")
    for event in events(node, "dead-drive"):
        has_a_copy = any(member.address.startswith(f"{event.address}n") for member in left_arrays)
        yield from judged(node, event, "drive is dead", "warn" if has_a_copy else "inspect")
    for event in events(node, "failed-array"):
        yield from judged(node, event, "array has failed", "inspect")
    for event in left_arrays:
        yield from judged(node, event, "has dropped out of its array", "warn")
    dead = tuple(f"{event.address}n" for event in events(node, "dead-drive"))
    for event in events(node, "io-error"):
        if not event.address.startswith(dead):
            has_a_copy = event.variant == "mirrored" or any(
                member.address.startswith(event.address) for member in left_arrays
            )
            yield from judged(node, event, "had an I/O error", "warn" if has_a_copy else "inspect")
    for event in events(node, "drive-reset"):
        if f"{event.address}n" not in dead:
            yield from judged(node, event, "drive stopped answering, and was reset", "warn")


@check("file-system")
def file_system(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The kernel has not found a file system damaged, or stopped it. Jobs' own images do not count."""
    for event in events(node, "file-system"):
        yield from judged(node, event, "file system stopped taking writes after an error", "inspect")
    stopped = {event.address for event in events(node, "file-system")}
    for event in events(node, "file-system-error"):
        if event.address not in stopped:
            yield from judged(node, event, "file system is damaged", "inspect")


@check("file-server")
def file_server(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Lustre's client has not crashed. An NFS or Lustre server that is silent warns, and `mounts` decides."""
    for event in events(node, "lustre-bug"):
        yield from judged(node, event, "Lustre's client has crashed (LBUG)", "reboot")
    back = {event.address: event.sequence for event in events(node, "file-server") if event.variant == "back"}
    for event in events(node, "file-server"):
        if event.variant == "lost" and event.sequence > back.get(event.address, -1):
            yield from judged(node, event._replace(times=1), "file server does not answer", "warn")
    yield from searched(node, "file-server", "the mounts")


@check("kernel-stall")
def kernel_stall(
    node: Snapshot,
    profile: Profile,
    *,
    fail_stalls: int = setting(5, "RCU stalls in one boot. Fewer warn. Our choice.", least=1),
) -> Iterator[Finding]:
    """RCU does not stall again and again. A task that the kernel calls hung warns."""
    for event in events(node, "rcu-stall"):
        yield from judged(node, event, "RCU stalled", "reboot" if event.times >= fail_stalls else "warn")
    for event in events(node, "hung-task"):
        yield from judged(node, event, "a task was blocked for minutes", "warn")


@check("machine-check")
def machine_check(
    node: Snapshot,
    profile: Profile,
    *,
    warn_count: int = setting(10, "Reports in one boot. The kernel logs two a minute at most. Our choice."),
) -> Iterator[Finding]:
    """The CPUs report few machine checks. These were corrected, so they only warn."""
    for event in events(node, "machine-check"):
        if event.times >= warn_count:
            yield from judged(node, event, "machine checks were logged", "warn")


@check("out-of-memory")
def out_of_memory(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The whole node has not run out of memory. That warns; a job that meets its own limit does not."""
    for event in events(node, "out-of-memory"):
        yield from judged(node, event, "the node ran out of memory, and the kernel killed a process", "warn")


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
    is_counted = any(count for key, count in node.host.edac.items() if key.endswith("/ue_count"))
    for event in events(node, "host-memory"):
        if is_counted and event.line.startswith("EDAC"):  # `edac` has that one
            continue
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
