"""Hangs, resets and deaths, as the driver logs them."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting
from slurm_gpucheck.checks.kernel_log import subject_at
from slurm_gpucheck.vendors.amd import log_lines
from slurm_gpucheck.vendors.amd.checks._logged import explained, logged


@check("amd-log", own_gpu=True)
def driver_log(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """amdgpu has logged no fatal error, lost GPU, failed start or failed reset. A job's page fault warns."""
    kinds = (
        log_lines.OVERHEATED,
        log_lines.FATAL,
        log_lines.LOST,
        log_lines.RESET_FAILED,
        log_lines.NO_START,
    )
    for event in logged(node, *kinds):
        yield from explained(node, event._replace(times=1))  # each fault has several lines
    for event in logged(node, log_lines.PAGE_FAULT):
        yield from explained(node, event)


@check("amd-reset", about_gpus=True)
def reset(
    node: Snapshot,
    profile: Profile,
    *,
    max_seconds: float = setting(300.0, "A reset that takes longer is stuck. Our choice.", least=1),
) -> Iterator[Finding]:
    """amdgpu has reset no GPU since the node was last tested. A hang that needed no reset warns."""
    resets = logged(node, log_lines.RESET_BEGUN, log_lines.RESET_DONE)
    unfinished = log_lines.unfinished_reset(node.kernel.events)
    if logged(node, log_lines.RESET_FAILED):  # `amd-log` has that
        return
    if unfinished in resets and unfinished is not None:
        subject, waited = subject_at(node, unfinished.address), node.uptime - unfinished.last
        if waited > max_seconds:
            finding = fail(subject, f"has been in a reset for {waited:.0f} s", Action.REBOOT, unfinished.line)
        else:
            finding = fail(subject, "is being reset by its driver", Action.RECHECK, unfinished.line)
        yield finding._replace(job=unfinished.job)
    elif resets:  # the whole hive logs it, and the first to do so asked for it
        first = min(resets, key=lambda event: (event.kind != log_lines.RESET_BEGUN, event.first))
        yield from explained(node, first._replace(kind=log_lines.RESET_BEGUN))
    else:
        for event in logged(node, log_lines.HANG):
            yield from explained(node, event._replace(times=1))
