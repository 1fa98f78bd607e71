"""The rows of the history. Times are Unix seconds."""

from typing import Any, NamedTuple

from slurm_gpucheck.model.results import Finding, Measurement, Word

# What stands for the check in the events OUT and BACK, unless the outage is planned.
BY_A_PERSON, BY_SLURM = "person", "slurm"
OUTAGE_NOTES = "outages"  # a topic: when the history `begins`, and `complete_since` when it has every outage


class Kind(Word):
    DRAINED = "drained"  # opens a spell out of service
    RESUMED = "resumed"  # closes it: the node passed
    RETURNED = "returned"  # closes it: a person resumed the node
    TAKEN = "taken"  # closes it: the reason became someone else's
    OUT = "out"  # a person or Slurm has taken the node out of service
    BACK = "back"  # closes that spell
    RESTORED = "restored"  # Slurm had overwritten our reason or dropped the drain
    TESTING = "testing"
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    FINDING = "finding"  # from a test, a scan or the node's own journal
    REMEDY = "remedy"
    SWAPPED = "swapped"  # another card is in the slot
    HELD = "held"
    RELEASED = "released"
    GPU_HELD = "gpu-held"  # one card; the node's others work on
    GPU_RELEASED = "gpu-released"
    BURNT_IN = "burnt-in"  # a burn-in has had all its passes
    MAINTENANCE = "maintenance"  # a rolling reboot begins or ends, or reboots one node
    PAUSED = "paused"
    UNPAUSED = "unpaused"
    SILENCED = "silenced"
    UNSILENCED = "unsilenced"
    JOB_HUNG = "job-hung"
    JOB_REQUEUED = "job-requeued"
    SUSPECTED = "suspected"  # a job's diagnosis points to the node; the actor is that job's owner
    STORM = "storm"
    STORM_OVER = "storm-over"
    RACK_FAULT = "rack-fault"  # of many trays at once; the device is the rack, and the evidence its trays
    RACK_OVER = "rack-over"


LOST_JOURNAL = "journal"  # the check of an event that says that a node's findings could not be had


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


class Measured(NamedTuple):
    time: float
    node: str
    measurement: Measurement
    run: int | None = None

    def to_json(self) -> dict[str, Any]:
        return {"time": self.time, "node": self.node or None, "run": self.run} | self.measurement._asdict()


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
