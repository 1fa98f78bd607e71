"""What `why NODE` tells: the node's state, its faults and its timeline."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.checks.registry import all_checks
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.drain import overrides
from slurm_gpucheck.history.model import Event, Kind, Measured
from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.model.incident import Stage
from slurm_gpucheck.model.reason import PLANNED, Reason, Withheld
from slurm_gpucheck.model.results import Action, Finding, Report, Status
from slurm_gpucheck.review import gaps
from slurm_gpucheck.review.advice import Advice, advice_for, vendor_of
from slurm_gpucheck.review.fleet import Reserved, reserved_among
from slurm_gpucheck.review.optional_history import OptionalHistory
from slurm_gpucheck.review.outage import Outage, is_out, outage_of
from slurm_gpucheck.review.recent_warnings import RECENT_SECONDS
from slurm_gpucheck.review.sweeper_state import SweeperState, read_sweeper_state
from slurm_gpucheck.review.timeline import finding_of, with_own_journal
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.system.locations import node_name

_MOST_EVENTS = 300


class Fault(NamedTuple):
    """One failure or warning, however often it was seen."""

    finding: Finding  # as it was last seen
    first_seen: float | None  # None if only the drain reason tells of it
    last_seen: float | None
    current: bool  # False once it has been cured, or is an old warning
    advice: Advice

    def to_json(self) -> dict[str, Any]:
        times = {"first_seen": self.first_seen, "last_seen": self.last_seen}
        return self.finding.to_json() | times | {"current": self.current}


class NodeStory(NamedTuple):
    name: str
    time: float
    node: Node | None  # None if Slurm could not be asked
    outage: Outage | None
    reserved: Reserved | None
    held_back: Withheld | None
    faults: Sequence[Fault]  # the current ones first
    measurements: Sequence[Measured]  # the latest of each
    events: Sequence[Event]
    sweeper: SweeperState
    not_known: Sequence[str]

    @property
    def status(self) -> Status:
        if self.node is None:
            return Status.UNKNOWN
        if self.outage and self.outage.ours:
            return Status.FAIL
        return Status.WARN if self.outage or self.held_back else Status.PASS

    def to_json(self) -> dict[str, Any]:
        state = self.outage.to_json(self.time) if self.outage else Report(self.name).to_json()
        return state | {
            "status": self.status.value,
            "findings": [fault.to_json() for fault in self.faults],
            "advice": [fault.advice._asdict() for fault in self.faults],
            "measurements": [each.measurement._asdict() for each in self.measurements],
            "would_drain": str(self.held_back) if self.held_back else None,
            "reserved": self.reserved._asdict() if self.reserved else None,
            "events": [event.to_json() for event in self.events],
            "sweeper": self.sweeper._asdict(),
            "not_known": list(self.not_known),
        }


def read_node_story(
    name: str, config: Config, slurm: Slurm, history: OptionalHistory, now: float
) -> NodeStory:
    events = history.read(lambda reader: reader.events(nodes=[name], limit=_MOST_EVENTS))
    if name == node_name():
        events = with_own_journal(events)
    incident = history.read(lambda reader: reader.incidents()).get(name)
    measurements = history.read(lambda reader: reader.measurements(nodes=[name], latest=True))
    vendor = vendor_of(name, history)
    not_known = [history.problem] if history.problem else []

    try:
        node, reservations = slurm.node(name), slurm.reservations()
        hidden = gaps.reservations_are_hidden(slurm)
    except SlurmError as error:
        if not events:
            raise
        not_known.append(f"Slurm could not tell the node's state: {error}")
        faults = _faults(name, vendor, events, None, (), now)
        return NodeStory(
            name, now, None, None, None, None, faults, measurements, events, SweeperState(None), not_known
        )
    not_known += gaps.unfetched_findings([node])
    if hidden:
        not_known.append(gaps.HIDDEN_RESERVATIONS)

    sweeper = read_sweeper_state(reservations, hidden, history, now)
    reserved = next(iter(reserved_among([node], reservations)), None)
    outage = held_back = None
    if is_out(node, incident, fenced=reserved is not None and reserved.ours):
        outage, reserved = outage_of(node, incident, sweeper), None
        faults = _faults(name, vendor, events, outage.reason, outage.owed, now)
        in_force = overrides.Overrides.at(now, reservations)
        is_overruled = in_force.paused or outage.cause in in_force.silenced_on(name)
        if sweeper.acting and not is_overruled and _gets_a_remedy(outage, config.for_node(name)):
            faults = [
                each._replace(advice=advice_for(each.finding, name, vendor, sweeper_repairs=True))
                for each in faults
            ]
    else:
        held_back = Withheld.parse(node.comment)
        faults = _faults(name, vendor, events, held_back.reason if held_back else None, (), now)
    return NodeStory(
        name, now, node, outage, reserved, held_back, faults, measurements, events, sweeper, not_known
    )


def _gets_a_remedy(outage: Outage, config: Config) -> bool:
    settings = config.section(SweeperSettings)
    if outage.stage is Stage.HELD:
        return False
    if outage.action is Action.RESET:
        return settings.reset or settings.reboot
    return outage.action is Action.REBOOT and settings.reboot


def _faults(
    name: str, vendor: str, events: Sequence[Event], reason: Reason | None, owed: Collection[str], now: float
) -> list[Fault]:
    """Those of the open incident or, for a node in service, of its last incident and after."""
    returns = [event.time for event in events if event.kind in (Kind.RESUMED, Kind.RETURNED)]
    last_return = max(returns, default=0.0)
    began = last_return if reason else max(returns[:-1], default=0.0)
    sightings: dict[tuple[str | None, ...], list[Event]] = defaultdict(list)
    for event in events:
        if event.kind is Kind.FINDING and event.time > began:
            sightings[event.check, event.device, event.action].append(event)

    last_test = _start_of_last_verdict(events)
    seen_since_test = {own[-1].check for own in sightings.values() if own[-1].time >= last_test}
    # Every test runs the fast checks, but it may stop before a deep one, which is then not shown cured.
    unproven = {*(set(owed) - set(all_checks())), reason.check if reason else None} - seen_since_test

    def is_current(last: Event) -> bool:
        if last.status != Status.FAIL:
            return last.time > max(last_return, last_test, now - RECENT_SECONDS)
        if reason is None:
            return last.time > max(last_return, now - RECENT_SECONDS)
        return last.time >= last_test or last.check in unproven

    faults = []
    for own in sightings.values():
        finding = finding_of(own[-1])
        evidence = next((event.evidence for event in reversed(own) if event.evidence), ())
        finding = finding._replace(evidence=evidence)
        advice = advice_for(finding, name, vendor)
        faults.append(Fault(finding, own[0].time, own[-1].time, is_current(own[-1]), advice))
    on_record = {fault.finding.check for fault in faults if fault.current and _is_failure(fault, reason)}
    if reason and reason.check and reason.check not in (*on_record, *PLANNED):
        finding = Finding(reason.check, Status.FAIL, reason.text, reason.action or Action.NONE)
        faults.append(Fault(finding, None, None, True, advice_for(finding, name, vendor)))
    return sorted(faults, key=_most_urgent_first)


def _is_failure(fault: Fault, reason: Reason | None) -> bool:
    """A check in observe mode reports its failure as a warning, with the action that the reason has."""
    return fault.finding.status is Status.FAIL or (
        reason is not None and fault.finding.action is reason.action
    )


def _start_of_last_verdict(events: Sequence[Event]) -> float:
    """When the latest test that passed or failed began. 0 if there was none."""
    began = latest = 0.0
    for event in events:
        if event.kind is Kind.TESTING:
            began = event.time
        elif event.kind in (Kind.PASSED, Kind.FAILED):
            latest = began
    return latest


def _most_urgent_first(fault: Fault) -> tuple[bool, bool, int]:
    return not fault.current, fault.finding.status is not Status.FAIL, -fault.finding.action.rank
