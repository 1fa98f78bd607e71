"""Judging the kernel's log. A failure stays until a reboot or a verified repair; a warning shows once."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, unknown, warn
from slurm_gpucheck.checks.registry import Subject
from slurm_gpucheck.model.snapshot import KernelEvent


def events(node: Snapshot, kind: str) -> list[KernelEvent]:
    return [event for event in node.kernel.events if event.kind == kind]


def subject_at(node: Snapshot, address: str) -> Subject:
    port = next((port for port in node.network.ports if port.address == address), None)
    return node.gpu_at(address) or port or address


def judged(node: Snapshot, event: KernelEvent, text: str, verdict: str) -> Iterator[Finding]:
    """`verdict` is `ignore`, `warn`, `application` (a warning that blames the job), or a failure's action."""
    if verdict == "ignore":
        return
    if event.times > 1:
        text += f", {event.times:,} times"
    if event.job:
        text += f" in job {event.job}"
    if verdict == "application":
        text += ", most likely the application's fault"
    subject = subject_at(node, event.address)
    is_not_for_jobs = any(device.excluded and device.address == event.address for device in node.pci)
    at_its_jobs_end = node.phase == "epilog" and node.job is not None and node.job.id == event.job
    if verdict not in ("warn", "application") and not is_not_for_jobs:
        yield fail(subject, text, Action(verdict), event.line)._replace(job=event.job)
    elif event.fresh or at_its_jobs_end:
        yield warn(subject, text, Action.NONE, event.line)._replace(job=event.job)


@check("kernel-log")
def kernel_log(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The log can be read to its end, and nothing was overwritten since the last check."""
    if node.kernel.problem:
        yield unknown(None, node.kernel.problem)
    if node.kernel.lost:
        yield warn(None, f"{node.kernel.lost:,} kernel records were overwritten before they were read")
