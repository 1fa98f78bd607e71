"""One answer of `gpucheck doctor`."""

from typing import NamedTuple

from slurm_gpucheck.model.results import Action, Finding, Status

REINSTALL = "gpucheck install  # with the same --prefix as before"
AS_ROOT = "sudo gpucheck doctor"


class Diagnosis(NamedTuple):
    check: str
    status: Status
    message: str
    fix: str = ""  # a command, or a line for a file

    @property
    def is_problem(self) -> bool:
        return self.status in (Status.WARN, Status.FAIL)

    @property
    def finding(self) -> Finding:
        return Finding(
            self.check, self.status, self.message, Action.CONFIG if self.is_problem else Action.NONE
        )


def good(check: str, message: str) -> Diagnosis:
    return Diagnosis(check, Status.PASS, message)


def skipped(check: str, message: str, fix: str = "") -> Diagnosis:
    return Diagnosis(check, Status.SKIP, message, fix)


def warning(check: str, message: str, fix: str) -> Diagnosis:
    return Diagnosis(check, Status.WARN, message, fix)


def fault(check: str, message: str, fix: str) -> Diagnosis:
    return Diagnosis(check, Status.FAIL, message, fix)
