"""The rows of the history. Times are Unix seconds."""

from enum import Enum
from typing import Any, NamedTuple

from slurm_gpucheck.model.results import Finding, Measurement


class Kind(str, Enum):
    DRAINED = "drained"  # opens a spell out of service
    RESUMED = "resumed"  # closes it: the node passed
    RETURNED = "returned"  # closes it: a person resumed the node
    TAKEN = "taken"  # closes it: the reason became someone else's
    TESTING = "testing"
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    FINDING = "finding"  # from a test, a scan or the node's own journal
    REMEDY = "remedy"
    SWAPPED = "swapped"  # another card is in the slot
    HELD = "held"
    RELEASED = "released"
    PAUSED = "paused"
    UNPAUSED = "unpaused"
    SILENCED = "silenced"
    UNSILENCED = "unsilenced"
    STORM = "storm"
    STORM_OVER = "storm-over"

    def __str__(self) -> str:
        return str(self.value)


class Event(NamedTuple):
    time: float
    node: str  # empty for what concerns the whole cluster
    kind: Kind
    message: str = ""
    check: str | None = None
    action: str | None = None  # an Action's value
    serial: str | None = None
    job: str | None = None  # the user's job during which it arose
    actor: str = "sweeper"  # or hook, scan, or a person's login
    evidence: tuple[str, ...] = ()
    status: str | None = None  # a Status's value, for a finding
    device: str | None = None
    seconds: float | None = None  # of the spell that it closes, or of the test that it ends
    run: int | None = None  # the scan that gave it
    id: int | None = None

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"kind": self.kind.value}

    @classmethod
    def of(cls, finding: Finding, time: float, node: str, actor: str, run: int | None = None) -> "Event":
        return cls(
            time,
            node,
            Kind.FINDING,
            finding.message,
            finding.check,
            finding.action.value,
            finding.serial,
            finding.job,
            actor,
            finding.evidence,
            finding.status.value,
            finding.device,
            run=run,
        )


class Record(NamedTuple):
    """Where the sweeper stands with one node. It exists only while the node is out on our account."""

    node: str
    reason: str  # the drain reason that the node has when it is not under test
    since: float  # when it left service; Slurm's own time moves with each new reason
    stage: str = "waiting"  # waiting, testing, rebooting or held
    attempts: int = 0  # tests so far
    remedies: int = 0  # resets and reboots so far
    due: float = 0.0  # the earliest time of the next test; while rebooting, when we stop waiting
    next_step: str = ""  # in words, for people
    problem: str = ""  # why the last test gave no verdict
    mishaps: int = 0  # tests that could not be run
    serial: str | None = None  # of the card at fault
    boot_id: str | None = None  # at the last test
    confirmed: bool = False  # the reason is the verdict of our own last test
    forgive: bool = False  # reset or released: judge without the latched faults, and clear them on a pass
    storm: bool = False  # drained in a storm, so it returns on the fast checks
    watched: bool = False  # the fast checks show its fault, so they also show when it has gone
    hastened: bool = False  # the next test comes early because they did
    alone: bool = False  # it may have spoilt a shared job, so it gets its own
    evidence_saved: bool = False


class Measured(NamedTuple):
    time: float
    node: str
    measurement: Measurement
    run: int | None = None


class Evidence(NamedTuple):
    """A node's state, saved for a vendor before a remedy or a reboot could wipe it."""

    time: float
    node: str
    label: str  # why it was saved: drained, before reset or before reboot
    snapshot: dict[str, Any]  # as probes.saved.to_json gives it
    journal: list[dict[str, Any]]  # each with time, boot_id, phase and finding (Finding.to_json)


class Run(NamedTuple):
    id: int
    time: float
    nodes: str  # a host list
    checks: tuple[str, ...]
    status: str
    folder: str
    actor: str
