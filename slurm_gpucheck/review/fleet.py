"""The cluster as `status` and `report` show it. Slurm alone is enough; the history adds to it."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.drain import overrides
from slurm_gpucheck.drain.breaker import Breaker
from slurm_gpucheck.history.topics import SILENT
from slurm_gpucheck.model.reason import Withheld
from slurm_gpucheck.model.results import SCHEMA, Status
from slurm_gpucheck.review import gaps
from slurm_gpucheck.review.optional_history import OptionalHistory
from slurm_gpucheck.review.orders import Orders, read_orders
from slurm_gpucheck.review.outage import Outage, is_out, outage_of
from slurm_gpucheck.review.racks import Racks, read_racks
from slurm_gpucheck.review.recent_warnings import NodeWarning, recent_warnings
from slurm_gpucheck.review.sweeper_state import SweeperState, read_sweeper_state
from slurm_gpucheck.review.unchecked import Unchecked, unchecked_among
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import Node, Reservation
from slurm_gpucheck.system.hostlist import expand, natural_order


class Totals(NamedTuple):
    nodes: int
    in_service: int
    drained_by_gpucheck: int
    out_by_others: int
    reserved: int
    would_drain: int  # among those in service


class Reserved(NamedTuple):
    """A node that is not drained, but that a test or maintenance keeps from users' jobs."""

    node: str
    reservation: str | None  # None if Slurm does not show it to this user
    ours: bool


class Fleet(NamedTuple):
    time: float
    mode: str  # of the config on this host
    nodes: Sequence[Node]
    out: Sequence[Outage]
    reserved: Sequence[Reserved]
    held_back: dict[str, Withheld]  # by node: faults that would have drained it
    warnings: Sequence[NodeWarning]  # on nodes that are not out
    overrides: Sequence[overrides.Override]
    storms: Sequence[str]  # the checks whose breaker is open
    sweeper: SweeperState
    overrides_hidden: bool  # if so, an empty `overrides` proves nothing
    not_known: Sequence[str]  # what could not be read, each with its cure
    orders: Orders = Orders()
    unchecked: Sequence[Unchecked] = ()  # among those that are not out
    racks: Racks = Racks()

    @property
    def totals(self) -> Totals:
        ours = sum(outage.ours for outage in self.out)
        return Totals(
            nodes=len(self.nodes),
            in_service=len(self.nodes) - len(self.out) - len(self.reserved),
            drained_by_gpucheck=ours,
            out_by_others=len(self.out) - ours,
            reserved=len(self.reserved),
            would_drain=len(self.held_back),
        )

    @property
    def status(self) -> Status:
        if any(outage.ours for outage in self.out):
            return Status.FAIL
        if self.out or self.held_back or self.orders.held_gpus:
            return Status.WARN
        if self.overrides_hidden or self.unchecked:
            return Status.UNKNOWN
        return Status.PASS

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "status": self.status.value,
            "mode": self.mode,
            "totals": self.totals._asdict(),
            "nodes": [outage.to_json(self.time) for outage in self.out],
            "reserved": [reserved._asdict() for reserved in self.reserved],
            "would_drain": [
                {"node": node, "why": held.why, "reason": str(held.reason)}
                for node, held in self.held_back.items()
            ],
            "warnings": [warning.to_json() for warning in self.warnings],
            "unchecked": [each._asdict() for each in self.unchecked],
            "overrides": [
                {
                    "check": override.check or None,
                    "until": _finite(override.until),
                    "nodes": override.nodes or None,
                }
                for override in self.overrides
            ],
            "storms": list(self.storms),
            "sweeper": self.sweeper._asdict(),
            "overrides_hidden": self.overrides_hidden,
            "not_known": list(self.not_known),
            **self.orders.to_json(),
            **self.racks.to_json(),
        }


def read_fleet(config: Config, slurm: Slurm, history: OptionalHistory, now: float) -> Fleet:
    nodes = sorted(slurm.nodes(), key=lambda node: natural_order(node.name))
    reservations = slurm.reservations()
    incidents = history.read(lambda reader: reader.incidents())
    hidden = gaps.reservations_are_hidden(slurm)
    sweeper = read_sweeper_state(reservations, hidden, history, now)
    reserved = reserved_among(nodes, reservations)
    fenced = {each.node for each in reserved if each.ours}
    out, not_out = [], {}
    for node in nodes:
        incident = incidents.get(node.name)
        if is_out(node, incident, node.name in fenced):
            out.append(outage_of(node, incident, sweeper))
        else:
            not_out[node.name] = node
    missing = {outage.node.name for outage in out} | {each.node for each in reserved}
    warnings = history.read(lambda reader: recent_warnings(reader, now))
    not_known = [history.problem] if history.problem else []
    not_known += gaps.unfetched_findings(not_out.values())
    if hidden:
        not_known.append(gaps.HIDDEN_RESERVATIONS)
    return Fleet(
        time=now,
        mode=config.mode,
        nodes=nodes,
        out=out,
        reserved=[each for each in reserved if each.node in not_out],
        held_back=_held_back(not_out.values()),
        warnings=[warning for warning in warnings if warning.node in not_out],
        overrides=[override for override in overrides.listed(reservations) if override.until > now],
        storms=sorted(Breaker(config).storms(nodes, reservations, now)),
        sweeper=sweeper,
        overrides_hidden=hidden,
        not_known=not_known,
        unchecked=unchecked_among(not_out.values(), history.read(lambda reader: reader.notes(SILENT))),
        orders=read_orders(config, nodes, reservations, now),
        racks=read_racks(config, slurm, history, nodes, missing),
    )


def reserved_among(nodes: Iterable[Node], reservations: Iterable[Reservation]) -> list[Reserved]:
    """A project's ordinary reservation is left out: its nodes do run jobs."""
    closed = [each for each in reservations if each.active and (each.is_fence or "maint" in each.flags)]
    closed.sort(key=lambda reservation: reservation.ours)  # where two overlap, ours is named
    holder = {name: reservation for reservation in closed for name in expand(reservation.nodes)}
    found = []
    for node in nodes:
        if node.name in holder:
            found.append(Reserved(node.name, holder[node.name].name, holder[node.name].ours))
        elif "maintenance" in node.states or "maint" in node.states:
            found.append(Reserved(node.name, None, ours=False))
    return found


def _held_back(nodes: Iterable[Node]) -> dict[str, Withheld]:
    parsed = {node.name: Withheld.parse(node.comment) for node in nodes if node.comment}
    return {name: held for name, held in parsed.items() if held}


def _finite(moment: float) -> float | None:
    return None if math.isinf(moment) else moment
