"""Recording the outages that are a person's or Slurm's, so that `stats` counts them beside ours."""

import threading
from collections.abc import Mapping
from functools import partial
from weakref import WeakKeyDictionary

from slurm_gpucheck.drain import ownership
from slurm_gpucheck.history.model import BY_A_PERSON, BY_SLURM, OUTAGE_NOTES, Event, Kind
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.reason import MAINTENANCE
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper.duties import due_among, duty
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import Job, Workers

_DUTY = "outages"
_OPEN_OUTAGES = "out by others"  # a topic of notes: by node, when its outage began and its cause
_RECHECK_SECONDS = 600.0  # in case the history was replaced
_RECENT_SECONDS = 3600.0
_PLANNED_STATES = ("maint", "maintenance", "reboot_requested", "reboot_issued", "reboot")
# For each sweeper, the nodes that it last recorded as out, so that a pass with no change reads nothing.
_recorded: "WeakKeyDictionary[Workers, set[str]]" = WeakKeyDictionary()


@duty(_DUTY)
def record_outages(view: View) -> Job | None:
    out = {
        name: node
        for name, node in view.nodes.items()
        if node.out_of_service and name not in view.incidents and not node.our_reason
    }
    is_due = due_among(view, _DUTY, [""], _RECHECK_SECONDS)
    if not is_due and _recorded.get(view.workers) == out.keys():
        return None
    return partial(_record, view, out)


def _record(view: View, out: Mapping[str, Node], stop: threading.Event) -> None:
    view.context.archive.write(partial(bring_up_to_date, out, view.at.now))
    _recorded[view.workers] = set(out)


def bring_up_to_date(out: Mapping[str, Node], now: float, history: History) -> None:
    """`out` has all nodes that are out of service now, and not on our account."""
    if not history.noted(OUTAGE_NOTES, "begins"):
        [(first,)] = history.query("SELECT min(time) FROM events")
        # An old outage must not stretch the record over a time of which we know nothing else.
        times = (node.reason_time or now for node in out.values())
        since = min([now, *(time for time in times if time >= now - _RECENT_SECONDS)])
        history.note(OUTAGE_NOTES, {"begins": min(first or since, since), "complete_since": since})
    known = history.notes(_OPEN_OUTAGES)
    ended = [
        Event(now, name, Kind.BACK, "no longer out by others", cause, seconds=max(0.0, now - since))
        for name, (since, cause) in known.items()
        if name not in out
    ]
    begun = [_opening(node, now, history) for name, node in out.items() if name not in known]
    history.add(*ended, *begun)
    changes: dict[str, object] = {event.node: None for event in ended}
    changes |= {event.node: (event.time, event.check) for event in begun}
    history.note(_OPEN_OUTAGES, changes)


def _opening(node: Node, now: float, history: History) -> Event:
    since = min(now, node.reason_time or now)
    # Slurm can keep the reason of an earlier outage, and its time.
    for last_return in history.events(nodes=[node.name], kinds=[Kind.BACK, Kind.RESUMED], limit=1):
        since = max(since, min(now, last_return.time))
    is_slurms = ownership.is_taken_out_by_slurm(node)
    cause = BY_SLURM if is_slurms else BY_A_PERSON
    if not node.states.isdisjoint(_PLANNED_STATES):
        cause = MAINTENANCE
    actor = "slurm" if is_slurms else node.reason_user or "a person"
    return Event(since, node.name, Kind.OUT, node.reason, cause, actor=actor)
