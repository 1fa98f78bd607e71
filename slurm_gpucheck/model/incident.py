"""An incident: one spell of one node out of service on our account."""

from typing import NamedTuple

from slurm_gpucheck.model.reason import MAINTENANCE, Reason
from slurm_gpucheck.model.results import Action, GpuIdentity, Word


class Stage(Word):
    WAITING = "waiting"  # for its next test or remedy
    TESTING = "testing"  # behind a fence
    REBOOTING = "rebooting"
    HELD = "held"  # until a person releases it
    TAKEN = "taken"  # a person has put a reason of their own on the node; only the debt is kept


# From each stage, those that may follow. An incident ends from TESTING with a pass, and from any other
# stage when a person resumes the node.
MOVES: dict[Stage, frozenset[Stage]] = {
    Stage.WAITING: frozenset({Stage.TESTING, Stage.REBOOTING, Stage.HELD, Stage.TAKEN}),
    Stage.TESTING: frozenset({Stage.WAITING, Stage.HELD, Stage.TAKEN}),
    Stage.REBOOTING: frozenset({Stage.WAITING, Stage.HELD, Stage.TAKEN}),
    Stage.HELD: frozenset({Stage.WAITING, Stage.TAKEN}),
    Stage.TAKEN: frozenset({Stage.WAITING, Stage.HELD}),
}


class Watch(Word):
    """Whether fast checks between two tests can bring the next one forward."""

    OFF = "off"
    ON = "on"  # they show the fault, so they will also show when it has gone
    CLEARED = "cleared"  # they have passed; if the test then fails, they are not trusted again


class Fault(NamedTuple):
    time: float
    check: str
    action: Action
    message: str


class Incident(NamedTuple):
    node: str
    reason: Reason  # what the node is out for; during a test, Slurm shows `testing` in its place
    since: float  # when it left service; Slurm's own time moves with each new reason
    stage: Stage = Stage.WAITING
    faults: tuple[Fault, ...] = ()  # the latest of each check that has failed
    owed: frozenset[str] = frozenset()  # all of these must pass in one test; only a release clears them
    tests_run: int = 0
    remedies_tried: int = 0
    failed_starts: int = 0  # tests that could not be run
    due: float = 0.0  # the earliest time of the next test; while rebooting, when we stop waiting
    next_step: str = ""  # in words, for people
    problem: str = ""  # why the last test gave no verdict
    upgrade: str = ""  # `node` or `sweeper`: the older side, if they speak different task protocols
    serial: str | None = None  # of the card at fault
    uuid: str | None = None  # the same; two GPUs of one module share a serial
    boot_id: str | None = None  # at the last test
    watch: Watch = Watch.OFF
    fault_confirmed: bool = False  # the reason is the verdict of our own last test, so a remedy may follow
    in_storm: bool = False  # drained in a storm, so it skips the suite and runs only what it owes
    needs_own_job: bool = False  # it may have spoilt a job that it shared with other nodes
    evidence_saved: bool = False
    latches_cleared: bool = False  # a release could not reach the node, and a test has made up for that
    powered_down: bool = False  # when it was last seen
    has_rebooted: bool = False  # the reboot of a rolling reboot has been issued

    @property
    def is_open(self) -> bool:
        return self.stage is not Stage.TAKEN

    @property
    def awaits_planned_reboot(self) -> bool:
        return self.reason.word == MAINTENANCE and not self.has_rebooted

    def moved_to(self, stage: Stage) -> "Incident":
        if stage is not self.stage and stage not in MOVES[self.stage]:
            raise ValueError(f"{self.node} cannot move from {self.stage} to {stage}")
        return self._replace(stage=stage)

    def blaming(self, card: GpuIdentity | None) -> "Incident":
        return self._replace(serial=card.serial, uuid=card.uuid or None) if card else self

    def with_faults(self, *faults: Fault) -> "Incident":
        latest = {fault.check: fault for fault in (*self.faults, *faults)}
        return self._replace(faults=tuple(latest.values()), owed=self.owed | {f.check for f in faults})
