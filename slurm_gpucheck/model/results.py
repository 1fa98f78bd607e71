"""Findings, and the report of one node.

Everything on the hooks' path is a NamedTuple: importing dataclasses would add a third to a prolog.
"""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, NamedTuple

SCHEMA = 1
WRONG_RESULT = "wrong-result"  # the check that a node owes once it has computed wrongly; no pass pays it


class Word(str, Enum):
    """An enum that prints, and is stored, as its value."""

    def __str__(self) -> str:
        return str(self.value)


class Status(Word):
    """In rising order of weight."""

    SKIP = "skip"
    PASS = "pass"
    UNKNOWN = "unknown"
    WARN = "warn"
    FAIL = "fail"

    @property
    def exit_code(self) -> int:
        return {"warn": 1, "fail": 2, "unknown": 3}.get(self.value, 0)


class Action(Word):
    """What repairs a fault, in rising order of cost."""

    NONE = "none"
    RECHECK = "recheck"
    CONFIG = "config"
    RESET = "reset"
    REBOOT = "reboot"
    INSPECT = "inspect"
    RMA = "rma"

    @property
    def rank(self) -> int:
        return list(Action).index(self)


def worst(statuses: Iterable[Status], *, needs_proof: bool = False) -> Status:
    """Fail outranks warn, and warn outranks unknown. Where proof is needed, a gap in it outranks warn."""
    seen = set(statuses) - {Status.SKIP}
    if needs_proof and Status.FAIL not in seen and (not seen or Status.UNKNOWN in seen):
        return Status.UNKNOWN
    return max(seen, key=list(Status).index, default=Status.PASS)


class Finding(NamedTuple):
    """One verdict of one check. The message says what and where, observed against expected."""

    check: str
    status: Status
    message: str
    action: Action = Action.NONE
    device: str | None = None  # a PCI address, a NIC's name or a path
    evidence: tuple[str, ...] = ()  # kernel lines, bad addresses, a tool's own words
    serial: str | None = None
    job: str | None = None  # the job during which it arose
    observed: bool = False  # a failure shown as a warning, because its check is in observe mode
    # Set if the fault may be in the switches that a rack shares. It has the links to them, where known.
    far_end: tuple[int, ...] | None = None
    wrong_result: bool = False  # data or a result was wrong, with no error to say so

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"status": self.status.value, "action": self.action.value}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Finding":
        known = {key: data[key] for key in cls._fields if key in data}
        typed: dict[str, Any] = {
            "status": Status(data["status"]),
            "action": Action(data.get("action", "none")),
            "evidence": tuple(data.get("evidence", ())),
            "far_end": None if data.get("far_end") is None else tuple(data["far_end"]),
        }
        return cls(**known | typed)


class Measurement(NamedTuple):
    name: str
    value: float
    unit: str
    device: str | None = None
    check: str | None = None
    floor: float | None = None  # the least that would have passed, where the check has such a limit


class GpuIdentity(NamedTuple):
    address: str
    serial: str | None = None
    uuid: str | None = None
    model: str | None = None


class Report(NamedTuple):
    node: str
    findings: tuple[Finding, ...] = ()
    measurements: tuple[Measurement, ...] = ()
    gpus: tuple[GpuIdentity, ...] = ()
    boot_id: str | None = None
    deep: bool = False  # a deep suite passes only with proof: each check gives at least one finding
    judged: tuple[str, ...] = ()  # the fast checks and site commands that the node has, in whichever mode
    domain: str = ""  # the NVLink domain that it shares with other nodes

    @property
    def status(self) -> Status:
        return worst((finding.status for finding in self.findings), needs_proof=self.deep)

    @property
    def failures(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.status is Status.FAIL)

    @property
    def owed(self) -> frozenset[str]:
        """The checks that its failures leave the node owing."""
        checks = frozenset(failure.check for failure in self.failures)
        return checks | {WRONG_RESULT for failure in self.failures if failure.wrong_result}

    @property
    def lead(self) -> Finding | None:
        """The finding that explains the status: the first with the costliest action."""
        status = self.status
        candidates = [f for f in self.findings if f.status is status and status is not Status.PASS]
        return max(candidates, key=lambda finding: finding.action.rank, default=None)

    @property
    def action(self) -> Action:
        lead = self.lead
        return lead.action if lead else Action.NONE

    @property
    def reason(self) -> str:
        """The drain reason that says this, or nothing for a pass."""
        if self.status is Status.PASS:
            return ""
        from slurm_gpucheck.model.reason import Reason  # a healthy hook never loads the grammar

        return str(Reason.of(self))

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "node": self.node,
            "status": self.status.value,
            "action": self.action.value,
            "reason": self.reason,
            "findings": [finding.to_json() for finding in self.findings],
            "measurements": [measurement._asdict() for measurement in self.measurements],
            "gpus": [gpu._asdict() for gpu in self.gpus],
            "boot_id": self.boot_id,
            "deep": self.deep,
            "judged": list(self.judged),
            "domain": self.domain,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Report":
        """Keys added by a later release are ignored. Raises KeyError, TypeError or ValueError."""

        def rows(key: str, kind: Any) -> tuple[Any, ...]:
            return tuple(kind(**{k: row[k] for k in kind._fields if k in row}) for row in data.get(key, ()))

        return cls(
            data["node"],
            tuple(map(Finding.from_json, data["findings"])),
            rows("measurements", Measurement),
            rows("gpus", GpuIdentity),
            data.get("boot_id"),
            bool(data.get("deep")),
            tuple(data.get("judged", ())),
            str(data.get("domain", "")),
        )
