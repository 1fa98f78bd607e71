"""What a deep check of one node returns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from slurm_gpucheck.checks.registry import fail
from slurm_gpucheck.model.results import Action, Finding, Measurement, Report, Status
from slurm_gpucheck.model.snapshot import Gpu

Verdicts = Iterator[Finding | Measurement]
INJECTED = "inject"  # the name on the note that a fault was planted


class DeepResult(NamedTuple):
    """The runner fills in the check's name. With no finding, the check is `unknown`."""

    findings: Sequence[Finding]
    measurements: Sequence[Measurement] = ()
    raw: Mapping[str, object] = {}  # a tool's own output, for `raw` in the JSON
    judged: tuple[str, ...] = ()  # of `fast` alone: the fast checks that it stands for

    @classmethod
    def of(cls, verdicts: Iterable[Finding | Measurement]) -> "DeepResult":
        verdicts = list(verdicts)
        findings = [verdict for verdict in verdicts if isinstance(verdict, Finding)]
        return cls(findings, [verdict for verdict in verdicts if isinstance(verdict, Measurement)])

    @property
    def is_clean(self) -> bool:
        """It has warnings at most, so the check may add its pass."""
        return all(finding.status is Status.WARN for finding in self.findings)

    def with_pass(self, proof: str) -> "DeepResult":
        return self._replace(findings=[*self.findings, passed(proof)])

    def with_note_on_pass(self, note: str) -> "DeepResult":
        findings = [
            f._replace(message=f"{f.message}, {note}") if f.status is Status.PASS else f
            for f in self.findings
        ]
        return self._replace(findings=findings)


def passed(proof: str) -> Finding:
    """`proof` says what was really exercised."""
    return Finding("", Status.PASS, proof)


def wrong_result(gpu: Gpu, text: str, action: Action, *evidence: str) -> Finding:
    """A failure that holds the node for a person, whatever later tests say."""
    return fail(gpu, text, action, *evidence)._replace(wrong_result=True)


def skipped(why: str) -> Finding:
    return Finding("", Status.SKIP, why)


def not_run(*reports: Report) -> list[str]:
    """The checks that were skipped, and gave no verdict on any node. A pass should name them."""
    findings = [finding for report in reports for finding in report.findings]
    ran = {finding.check for finding in findings if finding.status not in (Status.SKIP, Status.UNKNOWN)}
    skips = (finding.check for finding in findings if finding.status is Status.SKIP)
    return list(dict.fromkeys(check for check in skips if check not in ran and check != INJECTED))
