"""`dcgmi diag -j`, of DCGM 3 and 4."""

import shutil
from collections.abc import Iterator, Sequence
from typing import Any

from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.system import process
from slurm_gpucheck.tools.common import Judged, Unreadable, adapter, json_in

_ROOTS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")
_SEVERITIES = {
    1: (Status.WARN, Action.NONE),  # monitor
    2: (Status.FAIL, Action.INSPECT),  # isolate
    5: (Status.WARN, Action.CONFIG),
    6: (Status.FAIL, Action.RESET),
}
_PERSISTENCE_OFF = 29
_SECONDS = {1: 180, 2: 900, 3: 3600, 4: 4 * 3600}


def run(level: int, gpus: Sequence[Gpu]) -> tuple[list[Finding], str]:
    """Its findings, with each GPU's address, and its output."""
    if not (program := shutil.which("dcgmi")):
        return [Finding("dcgm", Status.SKIP, "dcgmi is not installed")], ""
    numbers = ",".join(str(gpu.number) for gpu in gpus)
    ended = process.run([program, "diag", "-r", str(level), "-j", "-i", numbers], _SECONDS[level])
    findings = judge(ended.output if ended.output.strip() else ended.why)[0]
    if ended.code and all(finding.status in (Status.PASS, Status.SKIP) for finding in findings):
        findings.append(
            Finding("dcgm", Status.UNKNOWN, f"dcgmi exited with {ended.code}, but names no fault")
        )
    by_label = {gpu.label: gpu for gpu in gpus}
    return [
        finding._replace(message=f"{finding.message} ({gpu.address})", device=gpu.address, serial=gpu.serial)
        if (gpu := by_label.get(finding.device or ""))
        else finding
        for finding in findings
    ], ended.output


@adapter("dcgm", "dcgmi")
def judge(text: str) -> Judged:
    document = json_in(text)
    findings: list[Finding] = []
    statuses: dict[str, set[str]] = {}
    for iteration in document.get("iterations") or [document]:
        root = next((iteration[name] for name in _ROOTS if name in iteration), None)
        if root is None:
            raise Unreadable("it is not the JSON of `dcgmi diag -j`")
        if error := root.get("runtime_error") or iteration.get("runtime_error"):
            findings.append(Finding("dcgm", Status.UNKNOWN, f"dcgmi could not run: {error}"))
        for test in (test for category in root.get("test_categories", ()) for test in category["tests"]):
            results, summary = test.get("results", []), test.get("test_summary")
            explained = summary and any(r["status"] == summary["status"] for r in results)
            for result in [
                *results,
                *([summary] if summary and (summary.get("warnings") or not explained) else []),
            ]:
                statuses.setdefault(result["status"].lower(), set()).add(test["name"])
                findings += _findings(test["name"], result)
    for word, status in (("pass", Status.PASS), ("skip", Status.SKIP)):
        if word in statuses:
            findings.append(Finding("dcgm", status, f"DCGM {word}: {', '.join(sorted(statuses[word]))}"))
    if all(finding.status is Status.SKIP for finding in findings):
        raise Unreadable("no test ran")
    return list(dict.fromkeys(findings)), []


def _findings(test: str, result: dict[str, Any]) -> Iterator[Finding]:
    word, number = (
        result["status"].lower(),
        result.get("entity_id", result.get("gpu_id", result.get("gpu_ids"))),
    )
    device = None if number is None else f"{result.get('entity_group', 'GPU')}{number}"
    where = f"{device} " if device else ""
    if word not in ("pass", "skip", "not run", "fail", "warn"):
        yield Finding("dcgm", Status.UNKNOWN, f"{where}DCGM {test} has the status {word!r}", device=device)
    if word not in ("fail", "warn"):
        return
    warnings = result.get("warnings") or [{}]
    for warning in warnings if isinstance(warnings, list) else [warnings]:
        entry = warning if isinstance(warning, dict) else {"warning": warning}
        said = " ".join(str(entry.get("warning") or entry.get("warnings") or "no cause is given").split())
        status, action = _SEVERITIES.get(int(entry.get("error_severity", 0)), (Status.FAIL, Action.INSPECT))
        if entry.get("error_id") == _PERSISTENCE_OFF or "persistence mode" in said.lower():
            status, action = Status.WARN, Action.CONFIG
        status = Status.WARN if word == "warn" else status
        yield Finding("dcgm", status, f"{where}DCGM {test}: {said[:200]}", action, device, (said,))
