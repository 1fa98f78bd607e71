"""The results of DCGM's tests, and reading them from the JSON of `dcgmi diag -j`."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from slurm_gpucheck.tools.common import Unreadable

_ROOTS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")  # of DCGM 4, and before


class Error(NamedTuple):
    text: str
    id: int | None = None  # a table gives neither this nor the severity
    severity: int | None = None


@dataclass
class Result:
    status: str  # in lower case
    device: str | None = None  # such as GPU3, by DCGM's ids; None for the test as a whole
    errors: list[Error] = field(default_factory=list)


class Test(NamedTuple):
    name: str
    results: list[Result]


class Diagnostic(NamedTuple):
    tests: list[Test]
    problems: list[str]  # why dcgmi could not run, or stopped


def error_lines(text: str) -> list[str]:
    """What dcgmi says outside its table or JSON."""
    return re.findall(r"^ *Error: .*", text, re.MULTILINE)


def from_json(documents: list[dict[str, Any]], text: str) -> Diagnostic:
    diagnostic = Diagnostic([], error_lines(text))
    for document in documents:
        for iteration in document.get("iterations", [document]):
            if iteration is not None:  # None stands for one that could not run
                _add_iteration(diagnostic, iteration)
    return diagnostic


def _add_iteration(diagnostic: Diagnostic, iteration: dict[str, Any]) -> None:
    root = next((iteration[name] for name in _ROOTS if name in iteration), None)
    if root is None:
        raise Unreadable("it is not the JSON of `dcgmi diag -j`")
    if problem := root.get("runtime_error") or iteration.get("runtime_error"):
        diagnostic.problems.append(str(problem))
    for category in root.get("test_categories", []):
        for test in category.get("tests", []):
            entries = list(test.get("results", []))
            if "test_summary" in test:
                entries.append(test["test_summary"])
            diagnostic.tests.append(Test(test["name"], [_result(entry) for entry in entries]))


def _result(entry: dict[str, Any]) -> Result:
    number = next((entry[key] for key in ("entity_id", "gpu_id", "gpu_ids") if key in entry), None)
    device = f"{entry.get('entity_group', 'GPU')}{number}" if str(number).isdigit() else None
    warnings = entry.get("warnings") or []
    if not isinstance(warnings, list):
        warnings = [warnings]
    return Result(entry["status"].lower(), device, [_error(warning) for warning in warnings if warning])


def _error(warning: dict[str, Any] | str) -> Error:
    if isinstance(warning, str):
        return Error(warning)
    text = warning.get("warning") or warning.get("warnings") or ""
    number, severity = warning.get("error_id"), warning.get("error_severity")
    return Error(str(text), int(number) if number else None, int(severity) if severity else None)
