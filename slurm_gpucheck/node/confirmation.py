"""One reading is no fault: some failures must show in several readings, or in several checks in a row."""

import time
from collections.abc import Callable

from slurm_gpucheck.config.general import GateSettings
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.node.state_format import NodeState

_DRIVER_CHECKS = {"driver", "driver-hang"}


def key_of(finding: Finding) -> str:
    return f"{finding.check} {finding.device}"


def count_streaks(findings: list[Finding], checks: set[str], memory: NodeState, overlapped: bool) -> None:
    """`overlapped`: another hook ran at the same time. Both saw one moment, so they count as one check."""
    step = 0 if overlapped else 1
    memory.streaks = {key: max(1, memory.streaks.get(key, 0) + step) for key in _failing(findings, checks)}


def debounced(findings: list[Finding], streaks: dict[str, int], needed: int) -> list[Finding]:
    """A failure whose streak is still too short is only a warning."""

    def judged(finding: Finding) -> Finding:
        streak = streaks.get(key_of(finding), needed)
        if streak >= needed:
            return finding
        return finding._replace(status=Status.WARN, message=f"{finding.message}: check {streak} of {needed}")

    return [judged(finding) for finding in findings]


def confirmed(
    findings: list[Finding],
    checks: set[str],
    look_again: Callable[[set[str]], list[Finding]],
    settings: GateSettings,
    deadline: float,
) -> list[Finding]:
    """A failure that is gone at a later reading is only a warning. One that cannot be read again stands."""
    doubted = standing = _failing(findings, checks)
    for _ in range(settings.confirm_samples - 1):
        if not standing or deadline - time.monotonic() < settings.nvml_silence_seconds:
            break
        time.sleep(settings.confirm_interval_seconds)
        again = look_again({f.check for f in findings if key_of(f) in standing} | _DRIVER_CHECKS)
        if not any(finding.check in _DRIVER_CHECKS for finding in again):
            standing = standing & {key_of(f) for f in again if f.status in (Status.FAIL, Status.UNKNOWN)}

    def judged(finding: Finding) -> Finding:
        if finding.status is Status.FAIL and key_of(finding) in doubted - standing:
            return finding._replace(status=Status.WARN, message=f"{finding.message}, but only for a moment")
        return finding

    return [judged(finding) for finding in findings]


def _failing(findings: list[Finding], checks: set[str]) -> set[str]:
    return {key_of(f) for f in findings if f.check in checks and f.status is Status.FAIL}
