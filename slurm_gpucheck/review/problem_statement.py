"""The first lines of an RMA bundle: what is wrong, with which part, since when, and what was tried."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.results import Action, Status
from slurm_gpucheck.model.text import clock, counted

_RETURNS = (Kind.RESUMED, Kind.RETURNED)


def problem_statement(events: Sequence[Event], cards: Mapping[str, Mapping[str, object]]) -> Iterator[str]:
    """`events` are the node's, oldest first. `cards` has each GPU's facts, by its address."""
    failures = [event for event in events if event.kind is Kind.FINDING and event.status == Status.FAIL]
    if not failures:
        yield "No failed check is on record for this node."
        return
    returns = [event.time for event in events if event.kind in _RETURNS]
    began_after = max((time for time in returns if time < failures[-1].time), default=0)
    faults = defaultdict(list)
    for event in failures:
        if event.time > began_after:
            faults[event.check, event.device].append(event)
    for seen in sorted(faults.values(), key=lambda seen: -Action(seen[-1].action or "none").rank):
        yield from _fault(seen, cards)

    since = [event for event in events if event.time > began_after]
    for remedy in (event for event in since if event.kind is Kind.REMEDY):
        yield f"Tried at {clock(remedy.time)}: {remedy.message or 'a remedy'}"
    if failed := [event for event in since if event.kind is Kind.FAILED]:
        yield f"It has failed {counted(len(failed), 'test')}, the last at {clock(failed[-1].time)}."
    if returns and returns[-1] > failures[-1].time:
        yield f"The node went back into service at {clock(returns[-1])}."
    if earlier := {event.time for event in failures if event.time <= began_after}:
        yield f"It had faults before, from {clock(min(earlier))} on; see History."


def _fault(seen: Sequence[Event], cards: Mapping[str, Mapping[str, object]]) -> Iterator[str]:
    first, last = seen[0], seen[-1]
    yield last.message or f"The check {last.check} failed."
    if card := cards.get(last.device or ""):
        serial = last.serial or card.get("serial") or "not known"
        yield f"  Part: {card.get('name') or 'GPU'} at {last.device}, serial {serial}"
        if "module" in card:  # another GPU has the same serial
            yield f"  Module {card['module']}, UUID {card.get('uuid')}"
    again = f", and last at {clock(last.time)}" if last.time > first.time else ""
    yield f"  First seen at {clock(first.time)}{again}"
