"""The kernel messages of amdgpu, and what they mean. Source: the driver, from Linux 5.15 to 6.18."""

import os
import re
from collections.abc import Iterable

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.snapshot import KernelEvent
from slurm_gpucheck.probes.host_log_lines import is_in_oops
from slurm_gpucheck.probes.kmsg import ADDRESS, LogShape, Refine
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.vendors.amd import kfd, models
from slurm_gpucheck.vendors.registry import Meaning

# What may stand before the text: the device, the driver's name, a function, and a number in braces.
_START = (
    rf"(?=amdgpu|kfd kfd: |\[drm)(?:amdgpu {ADDRESS}: )?"
    r"(?:(?:amdgpu:|kfd kfd:|\[drm(?::\S+ \[amdgpu\])?\]|\*ERROR\*|\{\d+\}) *)*"
)
_RAS_COUNT = r"(?:socket: \d+, die: \d+,? )?(?:new )?(?P<code>[1-9]\d*) (?:new )?"

UNCORRECTED, UNCORRECTED_TOTAL = "amd-uncorrected", "amd-uncorrected-total"
POISON_USED, POISON_MADE = "amd-poison-used", "amd-poison-made"
WORN, NEARLY_WORN = "amd-worn", "amd-nearly-worn"
HANG, RESET_BEGUN, RESET_DONE, RESET_FAILED = "amd-hang", "amd-reset", "amd-reset-done", "amd-reset-failed"
FATAL, LOST, NO_START, OVERHEATED = "amd-fatal", "amd-lost", "amd-no-start", "amd-overheated"
THROTTLED, PAGE_FAULT = "amd-throttled", "amd-page-fault"

_MEANINGS = {
    UNCORRECTED: Meaning("reset", "had an uncorrectable error in block {variant}"),
    UNCORRECTED_TOTAL: Meaning("reset", "had an uncorrectable error in block {variant}"),
    POISON_USED: Meaning("reset", "gave a job poisoned data"),
    POISON_MADE: Meaning("warn", "found bad data that no job has read"),
    WORN: Meaning("rma", "has more bad pages than the driver's threshold"),
    NEARLY_WORN: Meaning("warn", "has bad pages near the driver's threshold"),
    HANG: Meaning("warn", "had a queue hang"),
    RESET_BEGUN: Meaning("recheck", "was reset by its driver"),
    RESET_DONE: Meaning("ignore", "came back from a reset"),
    RESET_FAILED: Meaning("reboot", "did not come back from a reset"),
    FATAL: Meaning("reboot", "logged a fatal hardware error"),
    LOST: Meaning("reboot", "no longer answers its driver"),
    NO_START: Meaning("reboot", "could not be started by its driver"),
    OVERHEATED: Meaning("inspect", "passed its critical temperature"),
    THROTTLED: Meaning("warn", "was throttled: {variant}"),
    PAGE_FAULT: Meaning("application", "had a page fault"),
}


def explain(event: KernelEvent, config: Config | None = None) -> Meaning | None:
    meaning = _MEANINGS.get(event.kind)
    return meaning._replace(text=meaning.text.format(variant=event.variant)) if meaning else None


def _shape(kind: str, word: str, pattern: str, refine: Refine | None = None) -> LogShape:
    def of_an_instinct(event: KernelEvent, message: str, earlier: Iterable[str]) -> KernelEvent | None:
        if _drives_a_display(event.address):
            return None
        return refine(event, message, earlier) if refine else event

    return LogShape(kind, word, _START + pattern, of_an_instinct)


def _drives_a_display(address: str) -> bool:
    """The same driver logs for other cards too. One that has left the bus may have been ours."""
    folder = kfd.folder_of(address)
    if not address or not os.path.isdir(folder):
        return False
    device_id = (sysfs.text(f"{folder}/device") or "").removeprefix("0x")
    return not models.is_instinct(device_id, (sysfs.text(f"{folder}/class") or "")[:6])


def _without_count(event: KernelEvent, message: str, earlier: Iterable[str]) -> KernelEvent:
    """Lines that differ only in their counts are one event."""
    return event._replace(code=0)


def _unless_power_cap(event: KernelEvent, message: str, earlier: Iterable[str]) -> KernelEvent | None:
    """A GPU at its power cap is just busy."""
    causes = message.rpartition("decrease.")[2].strip(" .").split(" and ")
    others = [cause for cause in causes if not cause.startswith("PPT")]
    return event._replace(variant=" and ".join(others)) if others else None


def _without_process(event: KernelEvent, message: str, earlier: Iterable[str]) -> KernelEvent:
    """Older drivers name the process in this line, and its user chooses that name."""
    return event._replace(line=re.split(r",? for process ", event.line)[0])


def _if_in_oops(event: KernelEvent, message: str, earlier: Iterable[str]) -> KernelEvent | None:
    return event if is_in_oops(earlier) else None


_UNCORRECTED = rf"{_RAS_COUNT}uncorrectable hardware errors detected in"
GPU_SHAPES = (
    _shape(UNCORRECTED, " uncorrectable", rf"{_UNCORRECTED} (?P<variant>\w+) block", _without_count),
    _shape(UNCORRECTED_TOTAL, " uncorrectable", rf"{_UNCORRECTED} total in (?P<variant>\w+) block"),
    _shape(POISON_USED, "poison is consumed", r"poison is consumed by client"),
    _shape(
        POISON_USED,
        "poison consumption",
        r"(?:GPU reset for \w+ RAS|RAS|(?:socket: \d+, die: \d+, )?[1-9]\d* new) poison consumption",
    ),
    _shape(POISON_MADE, "Poison is created", r"Poison is created"),
    _shape(
        POISON_MADE, " deferred", rf"{_RAS_COUNT}deferred hardware errors detected in \w+ b", _without_count
    ),
    _shape(HANG, "qcm fence", r"qcm fence wait loop timeout expired"),
    _shape(HANG, "unrecoverable state", r"(?:The cp|MES) might be in (?:an )?unrecoverable state"),
    _shape(HANG, "timeout, signaled", r"ring \S+ timeout, signaled seq="),
    _shape(RESET_BEGUN, "GPU reset", r"GPU reset begin!"),
    _shape(RESET_DONE, "GPU reset", r"GPU reset\(\d+\) succeeded"),
    _shape(
        THROTTLED,
        "expect performance",
        r"WARN: GPU (?:is throttled|thermal throttling temperature reached), expect",
        _unless_power_cap,
    ),
    _shape(PAGE_FAULT, "page fault", r"\[(?:gfx|mm)hub\d*\] (?:(?:no-)?retry )?page fault", _without_process),
)
CRASH_SHAPES = (
    _shape(FATAL, "ERREVENT_ATHUB", r"uncorrectable hardware error\(ERREVENT_ATHUB_INTERRUPT\)"),
    _shape(RESET_FAILED, "GPU reset", r"GPU reset(?:\(\d+\) failed| end with ret = -\d)"),
    _shape(RESET_FAILED, "ASIC reset", r"ASIC reset failed with err"),
    _shape(LOST, "lost from bus", r"device lost from bus"),
    _shape(LOST, "SMU: response", r"SMU: response:0xFFFFFFFF"),
    _shape(NO_START, "GPU init", r"Fatal error during GPU init"),
    _shape(NO_START, "hw_init", r"hw_init of IP block <\w+> failed"),
    _shape(NO_START, "XGMI: Failed", r"XGMI: Failed to add node"),
    _shape(
        OVERHEATED,
        "CTF)",
        r"(?:ERROR: )?(?:GPU )?(?:over temperature range\(SW CTF\)|(?:HW )?Critical Temperature Fault\(aka)",
    ),
    _shape(WORN, "Saved bad pages", r"Saved bad pages \d+ reaches threshold"),
    _shape(WORN, "RAS records", r"RAS records:\d+ exceed (?:error )?threshold"),
    _shape(NEARLY_WORN, "RAS records", r"RAS records:\d+ exceeds 90% of threshold"),
    # Where the crash was, or a caller.
    LogShape(
        "driver-oops",
        "[amdgpu",
        r"(?:RIP: \w+:|pc : | +)[\w.]+\+0x\w+/0x\w+ \[(?P<device>amdgpu)",
        _if_in_oops,
    ),
)


def unfinished_reset(events: Iterable[KernelEvent]) -> KernelEvent | None:
    """A reset takes the whole hive, so any GPU may log its end."""
    of_resets = [event for event in events if event.kind in (RESET_BEGUN, RESET_DONE, RESET_FAILED)]
    last = max(of_resets, key=lambda event: event.sequence, default=None)
    return last if last and last.kind == RESET_BEGUN else None


def left_for_a_test(events: list[KernelEvent]) -> list[KernelEvent]:
    """A reset that has ended asks only for a test of the GPUs."""
    if unfinished_reset(events):
        return events
    return [event for event in events if event.kind not in (HANG, RESET_BEGUN, RESET_DONE)]
