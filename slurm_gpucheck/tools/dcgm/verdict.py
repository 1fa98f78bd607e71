"""Judging the results of `dcgmi diag`."""

from collections.abc import Iterator

from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.tools.common import Judged, Unreadable, json_documents
from slurm_gpucheck.tools.dcgm.errors import SEVERITY_ISOLATE, SEVERITY_RESET, Kind, meaning_of
from slurm_gpucheck.tools.dcgm.results import Error, Result, Test, from_json
from slurm_gpucheck.tools.dcgm.table import from_table
from slurm_gpucheck.tools.registry import adapter

_STATUSES = ("pass", "skip", "not run", "warn", "fail")
_SOFTWARE_TESTS = {  # DCGM 4 has the first, in place of the others
    "software",
    "blacklist",
    "denylist",
    "nvml library",
    "cuda main library",
    "cuda toolkit library",
    "permissions and os blocks",
    "persistence mode",
    "environment variables",
    "page retirement",
    "page retirement/row remap",
    "graphics processes",
    "inforom",
    "fabric manager",
}
_NO_CAUSE = Error("no cause is given")
_PERSISTENCE_OFF = Error("persistence mode is off", 29)


@adapter("dcgm", check="dcgm")
def judge(text: str) -> Judged:
    documents = json_documents(text)
    tests, problems = from_json(documents, text) if documents else from_table(text)
    findings = [
        Finding("", Status.UNKNOWN, one_line(f"dcgmi could not run: {' '.join(problem.split())}", 300))
        for problem in problems
    ]
    for test in tests:
        findings += _findings(test)
    passed, skipped = _names_with("pass", tests), _names_with("skip", tests)
    ran_only_software_tests = passed and not any(map(_uses_the_gpu, passed))
    if ran_only_software_tests and any(map(_uses_the_gpu, skipped)) and not findings:
        findings.append(Finding("", Status.WARN, "DCGM skipped every test of the hardware"))
    for status, names in ((Status.PASS, passed), (Status.SKIP, skipped)):
        if names:
            findings.append(Finding("", status, f"DCGM {status}: {', '.join(sorted(names))}"))
    if all(finding.status is Status.SKIP for finding in findings):
        raise Unreadable("no test ran")
    return Judged(list(dict.fromkeys(findings)), [])


def _names_with(status: str, tests: list[Test]) -> set[str]:
    return {test.name for test in tests if any(result.status == status for result in test.results)}


def _uses_the_gpu(test_name: str) -> bool:
    return test_name.lower() not in _SOFTWARE_TESTS


def _findings(test: Test) -> Iterator[Finding]:
    for result in test.results:
        if result.status not in _STATUSES:
            yield _finding(test, result, Status.UNKNOWN, Action.NONE, f"its status is {result.status!r}")
        for error in _errors_of(result, test):
            if verdict := _verdict(result.status, error):
                yield _finding(test, result, *verdict, error.text)


def _errors_of(result: Result, test: Test) -> list[Error]:
    """DCGM repeats each device's errors for the whole test, and may fail all devices for the error of one."""
    if result.device is None:
        of_devices = {error for each in test.results if each.device for error in each.errors}
        errors = [error for error in result.errors if error not in of_devices]
    else:
        errors = result.errors
    if errors or result.status not in ("fail", "warn"):
        return errors
    alike = [each for each in test.results if each.status == result.status]
    if any(each.errors for each in alike):
        return []
    if result.device is None and any(each.device for each in alike):
        return []
    return [_PERSISTENCE_OFF if test.name.lower() == "persistence mode" else _NO_CAUSE]


def _verdict(status: str, error: Error) -> tuple[Status, Action] | None:
    kind, action = meaning_of(error)
    is_grave = error.severity in (SEVERITY_ISOLATE, SEVERITY_RESET)
    if kind is Kind.OWN_TROUBLE:
        return Status.UNKNOWN, Action.NONE
    if kind is Kind.NOT_APPLICABLE:
        return (Status.UNKNOWN, Action.NONE) if status == "fail" else None
    if kind is Kind.SETTING:
        return Status.WARN, action
    if status == "fail" or (is_grave and status != "warn"):
        return Status.FAIL, action
    if status in ("warn", "pass"):
        return Status.WARN, Action.NONE
    return None


def _finding(test: Test, result: Result, status: Status, action: Action, said: str) -> Finding:
    said = " ".join(said.split()) or _NO_CAUSE.text
    where = f"{result.device} " if result.device else ""
    message = f"{where}DCGM {test.name}: {one_line(said, 200)}"
    return Finding("", status, message, action, result.device, (said,))
