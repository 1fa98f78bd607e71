"""The node's own record of its warnings, failures and per-job findings. It outlives a reboot."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.node import state

KEPT_ENTRIES = 200
_FILE = "journal.json"


class Entry(NamedTuple):
    time: float
    boot_id: str
    phase: str
    finding: Finding


def read() -> list[Entry]:
    """The recent entries, oldest first."""
    try:
        return [
            Entry(float(moment), str(boot_id), str(phase), Finding.from_json(finding))
            for moment, boot_id, phase, finding in state.read_file(_FILE)["entries"]
        ]
    except (OSError, *state.DAMAGED):
        return []


def add(boot_id: str, phase: str, findings: Iterable[Finding]) -> bool:
    """Enters those worth keeping, and says whether any was new. A standing one is entered once a boot."""
    notable = [finding for finding in findings if _is_notable(finding)]
    if not notable:
        return False
    with state.lock():
        try:
            entries = read()
            known = {_identity(entry.finding) for entry in entries if entry.boot_id == boot_id}
            new = [Entry(time.time(), boot_id, phase, f) for f in notable if _identity(f) not in known]
            if not new:
                return False
            kept = (entries + new)[-KEPT_ENTRIES:]
            rows = [[entry.time, entry.boot_id, entry.phase, entry.finding.to_json()] for entry in kept]
            state.write_file(_FILE, {"entries": rows})
        except (OSError, GpucheckError):
            return False
    return True


def _is_notable(finding: Finding) -> bool:
    is_news = finding.status is Status.PASS and bool(finding.evidence)
    return finding.status in (Status.WARN, Status.FAIL) or finding.job is not None or is_news


def _identity(finding: Finding) -> tuple[object, ...]:
    return finding.check, finding.device, finding.status, finding.job, finding.evidence[:1]
