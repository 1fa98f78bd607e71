"""The cluster as `status` and `report` show it. Slurm alone is enough; the history adds to it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.breaker import BreakerSettings
from slurm_gpucheck.drain import overrides
from slurm_gpucheck.drain.breaker import shareable_checks, storms
from slurm_gpucheck.history.model import Record
from slurm_gpucheck.model.reason import Reason, Withheld
from slurm_gpucheck.model.results import SCHEMA, Action, Finding, Report, Status
from slurm_gpucheck.model.text import span
from slurm_gpucheck.slurm.model import Node, Reservation
from slurm_gpucheck.sweeper.planning import FOR_A_PERSON
from slurm_gpucheck.system.hostlist import natural_order

US = "gpucheck"


class Absence(NamedTuple):
    """A node that is out of service."""

    node: Node
    reason: Reason | None  # none if it is someone else's
    since: float | None
    attempts: int | None
    next_step: str

    @property
    def owner(self) -> str:
        return US if self.reason else self.node.reason_user.partition("(")[0] or "unknown"

    @property
    def cause(self) -> str:
        return (self.reason.check or self.reason.word) if self.reason else ""

    @property
    def text(self) -> str:
        return self.reason.text if self.reason else self.node.reason

    def to_json(self) -> dict[str, Any]:
        action = (self.reason and self.reason.action) or Action.NONE
        report = Report(
            self.node.name,
            (Finding(self.cause or "slurm", Status.FAIL if self.reason else Status.WARN, self.text, action),),
        )
        own = {"owner": self.owner, "ours": bool(self.reason), "since": self.since, "attempts": self.attempts}
        return (
            report.to_json()
            | own
            | {"reason": self.node.reason, "state": sorted(self.node.states), "next_step": self.next_step}
        )


class Fleet(NamedTuple):
    nodes: Sequence[Node]
    out: list[Absence]
    withheld: dict[str, Withheld]  # by node in service
    overrides: list[overrides.Override]
    storms: list[str]

    @property
    def totals(self) -> dict[str, int]:
        owners = Counter(bool(absence.reason) for absence in self.out)
        return {
            "nodes": len(self.nodes),
            "in_service": len(self.nodes) - len(self.out),
            "drained_by_gpucheck": owners[True],
            "out_by_others": owners[False],
            "would_drain": len(self.withheld),
        }

    def to_json(self) -> dict[str, Any]:
        status = (
            Status.FAIL
            if any(a.reason for a in self.out)
            else Status.WARN
            if self.out or self.withheld
            else Status.PASS
        )
        return {
            "schema": SCHEMA,
            "status": status.value,
            "totals": self.totals,
            "nodes": [absence.to_json() for absence in self.out],
            "would_drain": [
                {"node": n, "why": w.why, "reason": str(w.reason)} for n, w in self.withheld.items()
            ],
            "overrides": [
                {"check": o.check or None, "until": None if o.until == float("inf") else o.until}
                for o in self.overrides
            ],
            "storms": self.storms,
        }


def view(
    config: Config,
    nodes: Sequence[Node],
    reservations: Sequence[Reservation],
    records: Mapping[str, Record],
    now: float,
) -> Fleet:
    nodes = sorted(nodes, key=lambda node: natural_order(node.name))
    comments = (
        (node.name, Withheld.parse(node.comment))
        for node in nodes
        if node.comment and not node.out_of_service
    )
    return Fleet(
        nodes,
        [absence(node, records.get(node.name), now) for node in nodes if node.out_of_service],
        {name: withheld for name, withheld in comments if withheld},
        [override for override in overrides.listed(reservations) if override.until > now],
        sorted(storms(config.section(BreakerSettings), shareable_checks(config), nodes, reservations, now)),
    )


def absence(node: Node, record: Record | None, now: float) -> Absence:
    if not (reason := node.our_reason):
        return Absence(node, None, node.reason_time, None, "its owner resumes it")
    since, attempts = (record.since, record.attempts) if record else (node.reason_time, None)
    if reason.word == "testing":
        reason = (record and Reason.parse(record.reason)) or reason
        return Absence(node, reason, since, attempts, "under test now")
    if record is None or not node.reason.startswith(record.reason):
        for_a_person = reason.word in ("inspect", "rma", "held")
        return Absence(
            node, reason, since, attempts, FOR_A_PERSON if for_a_person else "the sweeper tests it"
        )
    when = f"; retest in {span(record.due - now)}" * (record.stage == "waiting" and record.due > now)
    return Absence(
        node, reason, since, attempts, record.next_step + when + f" ({record.problem})" * bool(record.problem)
    )
