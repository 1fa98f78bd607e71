"""Faults in the kernel's log. A failure stays until a reboot or a verified repair; a warning shows once."""

from collections.abc import Iterator, Mapping

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, unknown, warn, xid_table
from slurm_gpucheck.checks.registry import Subject
from slurm_gpucheck.model.snapshot import KernelEvent


def events(node: Snapshot, kind: str) -> list[KernelEvent]:
    return [event for event in node.kernel.events if event.kind == kind]


def subject_at(node: Snapshot, address: str) -> Subject:
    port = next((port for port in node.network.ports if port.address == address), None)
    return node.gpu_at(address) or port or address


def judged(node: Snapshot, event: KernelEvent, text: str, verdict: str) -> Iterator[Finding]:
    """`verdict` is one of xid_table.VERDICTS."""
    text += f", {event.times:,} times" if event.times > 1 else ""
    text += f" in job {event.job}" if event.job else ""
    subject = subject_at(node, event.address)
    at_its_jobs_end = node.phase == "epilog" and node.job is not None and node.job.id == event.job
    if verdict not in ("ignore", "warn", "application"):
        yield fail(subject, text, Action(verdict), event.line)._replace(job=event.job)
    elif verdict != "ignore" and (event.fresh or at_its_jobs_end):
        blame = ", most likely the application's fault" if verdict == "application" else ""
        yield warn(subject, text + blame, Action.NONE, event.line)._replace(job=event.job)


@check("xid", own_gpu=True)
def xid(node: Snapshot, profile: Profile, *, overrides: Mapping[int, str]) -> Iterator[Finding]:
    """The GPU driver's error reports, by the Xid table. `[xid]` overrides it."""
    for event in events(node, "xid"):
        verdict, meaning = xid_table.look_up("xid", event.code, event.variant)
        text = f"Xid {event.code} {meaning}" + (f": {event.variant}" if event.variant else "")
        yield from judged(node, event, text, overrides.get(event.code, verdict))


@check("sxid", own_gpu=True)
def sxid(node: Snapshot, profile: Profile, *, overrides: Mapping[int, str]) -> Iterator[Finding]:
    """The NVSwitch driver's error reports, by the same table. `[sxid]` overrides it."""
    headlines = {(event.address, event.code) for event in events(node, "sxid") if event.variant}
    for event in events(node, "sxid"):
        if event.variant or (event.address, event.code) not in headlines:  # else a follow-on line
            verdict, meaning = xid_table.look_up("sxid", event.code, event.variant)
            text = f"SXid {event.code} {event.variant} {meaning}".replace("  ", " ")
            yield from judged(node, event, text, overrides.get(event.code, verdict))


@check("off-bus", own_gpu=True)
def off_bus(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No GPU has fallen off the bus, which the driver may say with no Xid."""
    for event in events(node, "off-bus"):
        yield from judged(
            node, event, "fell off the bus" if event.address else "a GPU fell off the bus", "reboot"
        )


@check("gpu-init", own_gpu=True)
def gpu_init(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The driver could start every GPU."""
    for event in events(node, "gpu-init"):
        yield from judged(node, event, "RmInitAdapter failed", "reboot")


@check("nic-firmware")
def nic_firmware(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No mlx5 firmware has stopped; its port may still read as active. Unexpected NICs only warn."""
    cards = {port.address.partition(".")[0] for port in node.network.ports if port.address}
    for event in events(node, "nic-firmware"):
        matters = not event.variant and (not cards or event.address.partition(".")[0] in cards)
        text = f"NIC {event.variant or 'firmware fault'}"
        named = text if subject_at(node, event.address) == event.address else f"{text} ({event.address})"
        yield from judged(node, event, named, "reboot" if matters else "warn")


@check("kernel-log")
def kernel_log(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The log can be read, and nothing was overwritten since the last check."""
    if node.kernel.problem:
        yield unknown(None, node.kernel.problem)
    if node.kernel.lost:
        yield warn(None, f"{node.kernel.lost:,} kernel records were overwritten before they were read")
