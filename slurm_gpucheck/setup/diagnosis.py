"""One answer of `gpucheck doctor`."""

from typing import NamedTuple

from slurm_gpucheck.model.results import Action, Finding, Status


class Diagnosis(NamedTuple):
    check: str
    status: Status
    message: str
    fix: str = ""  # a command, or a line for a file

    @property
    def finding(self) -> Finding:
        action = Action.CONFIG if self.status in (Status.WARN, Status.FAIL) else Action.NONE
        return Finding(self.check, self.status, self.message, action)


def good(check: str, message: str) -> Diagnosis:
    return Diagnosis(check, Status.PASS, message)


def warning(check: str, message: str, fix: str) -> Diagnosis:
    return Diagnosis(check, Status.WARN, message, fix)


def fault(check: str, message: str, fix: str) -> Diagnosis:
    return Diagnosis(check, Status.FAIL, message, fix)
