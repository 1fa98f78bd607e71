"""One incident and one alarm for a rack whose trays have all lost the far end of their links.

Each tray is still drained, tested and resumed by itself. While the switch is broken no remedy can help, so
one tray at a time gets one, now and then. When a tray passes, all the others get theirs.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from slurm_gpucheck.config.racks import RackSettings
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.incident import Incident, Stage
from slurm_gpucheck.model.rack import RackIncident
from slurm_gpucheck.sweeper import policy, remedies
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.sweeper.situation import Situation
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.system.hostlist import fold

_UNNAMED = "unknown"


def follow(view: View) -> None:
    known, settings = view.context.racks, view.context.config.section(RackSettings)
    faulty = {name: each for name, each in view.incidents.items() if each.reason.far_end is not None}
    if not faulty and not known.incidents:
        return
    by_rack = _by_rack(view, faulty)
    for rack in sorted({*by_rack, *known.incidents}):
        trays, before = by_rack.get(rack, []), known.incidents.get(rack)
        if before is None and not _came_at_once(view, rack, trays, settings):
            continue
        incident = before or RackIncident(rack, min(tray.since for tray in trays), {})
        incident = _updated(view, incident, trays, settings)
        if before is None:
            _tell(view.context, Kind.RACK_FAULT, incident, trays[0].reason.check)
        is_long_cured = 0 < incident.last_return < view.at.now - settings.window_seconds
        if not trays or (is_long_cured and len(trays) < settings.min_trays):
            _tell(view.context, Kind.RACK_OVER, incident, None)
            known.keep_incident(rack, None)
        else:
            known.keep_incident(rack, incident)
    view.context.monitor.observe_rack_faults(known.incidents_by_tray())


def _by_rack(view: View, faulty: Mapping[str, Incident]) -> dict[str, list[Incident]]:
    """A node is left out until the survey has asked it where it is."""
    known, members = view.context.racks, view.context.racks.incidents_by_tray()
    by_rack = defaultdict(list)
    for name, incident in faulty.items():
        if name in members:
            by_rack[members[name].rack].append(incident)
        elif known.rack_of is not None and (tray := known.trays.get(name)):
            rack = known.rack_of.get(name) or tray.chassis or tray.domain.partition(".")[0] or _UNNAMED
            by_rack[rack].append(incident)
    return by_rack


def _came_at_once(view: View, rack: str, trays: Sequence[Incident], settings: RackSettings) -> bool:
    """Every tray of a smaller rack is enough too."""
    size = sum(name == rack for name in (view.context.racks.rack_of or {}).values())
    needed = size if 1 < size < settings.min_trays else settings.min_trays
    times = sorted(tray.since for tray in trays)
    spans = (last - first for first, last in zip(times, times[needed - 1 :], strict=False))
    return any(span <= settings.window_seconds for span in spans)


def _updated(
    view: View, incident: RackIncident, trays: Sequence[Incident], settings: RackSettings
) -> RackIncident:
    at, known = view.at, view.context.racks
    returned = incident.trays.keys() - view.context.archive.incidents().keys()
    allowed = {tray.node: incident.trays.get(tray.node, tray.remedies_tried) for tray in trays}
    hurried = [tray.node for tray in trays if tray.stage is Stage.HELD and tray.reason.action]
    if returned and at.now - incident.last_return > settings.window_seconds:
        allowed = {tray.node: tray.remedies_tried + at.settings.max_remedies for tray in trays}
        hurried = list(allowed)
    elif scout := _next_to_try_a_remedy(incident, trays, allowed, at):
        allowed[scout] += 1
        hurried.append(scout)
        incident = incident._replace(last_trial=at.now)
    for name in hurried:
        view.amendments.put((name, _due_now))
    lost = Counter(link for tray in trays for link in tray.reason.far_end or ())
    serials = (known.trays[name].chassis for name in allowed if name in known.trays)
    return incident._replace(
        trays=allowed,
        all_trays=tuple(sorted({*incident.all_trays, *allowed})),
        links=tuple(sorted(link for link, count in lost.items() if 2 * count > len(trays))) or incident.links,
        chassis=incident.chassis or next(filter(None, serials), ""),
        last_return=at.now if returned else incident.last_return,
    )


def _next_to_try_a_remedy(
    incident: RackIncident, trays: Sequence[Incident], allowed: Mapping[str, int], at: Situation
) -> str | None:
    """The trays take turns, in case one has a fault of its own. The wait doubles, as between tests."""
    if not remedies.switched_on(at.settings):
        return None
    wait = policy.back_off(sum(allowed.values()), at.settings.retry_seconds, at)
    if not trays or at.now - incident.last_trial < wait:
        return None
    unused = [tray for tray in trays if allowed[tray.node] > tray.remedies_tried]
    if len(unused) == len(trays) or any(policy.next_remedy(tray, at) for tray in unused):
        return None
    return min((tray for tray in trays if tray not in unused), key=lambda tray: tray.remedies_tried).node


def _due_now(incident: Incident, at: Situation) -> Incident:
    """A tray that was held for its `inspect` needs no person of its own any more."""
    is_held_for_its_fault = incident.stage is Stage.HELD and incident.reason.action is not None
    if incident.reason.far_end is not None and (incident.stage is Stage.WAITING or is_held_for_its_fault):
        return incident.moved_to(Stage.WAITING)._replace(due=0)
    return incident


def _tell(context: Context, kind: Kind, incident: RackIncident, check: str | None) -> None:
    now, trays = context.now(), incident.all_trays
    event = Event(now, "", kind, "", check, device=incident.rack, evidence=trays)
    if kind is Kind.RACK_FAULT:
        text = f"at least {len(trays)} trays lost their fabric at once: look at {incident.suspect}"
    else:
        text = f"the fault of rack {incident.rack} is over"
        if incident.trays:
            text += f", and {fold(incident.trays)} must now be judged alone"
        event = event._replace(seconds=max(0.0, now - incident.since))
    context.archive.keep({}, event._replace(message=text))
    log.warning("%s", text)
    context.monitor.notify(kind.value, trays, check, text)
