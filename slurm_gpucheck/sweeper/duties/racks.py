"""Duties towards racks. A healthy hook tells Slurm nothing, so their nodes are asked for their domain."""

import threading
from collections.abc import Mapping, Sequence
from functools import partial

from slurm_gpucheck.config.racks import RackSettings
from slurm_gpucheck.drain import extra
from slurm_gpucheck.slurm import racks as slurm_racks
from slurm_gpucheck.sweeper.duties import due_among, duty
from slurm_gpucheck.sweeper.racks import incidents, survey
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import Job

_DUTY, _LAYOUT, _NEWS = "rack survey", "rack layout", "rack news"
_LAYOUT_SECONDS = 600.0
_NEWS_SECONDS = 10.0  # the least wait between two surveys of one rack
_NO_TRAYS_SECONDS = 86_400.0  # for a block whose nodes share no NVLink fabric
_NODES_IN_A_ROUND = 256


@duty(_DUTY)
def survey_racks(view: View) -> Job | None:
    known, period = view.context.racks, view.context.config.section(RackSettings).survey_seconds
    if due_among(view, _LAYOUT, [""], _LAYOUT_SECONDS if known.rack_of is not None else _NEWS_SECONDS):
        return partial(_read_layout, view)
    if known.rack_of is None:
        return None
    faulty = [name for name, incident in view.incidents.items() if incident.reason.far_end is not None]
    if unasked := [name for name in faulty if name not in known.trays and not _answers_soon(view, name)]:
        return partial(_ask, view, unasked[:_NODES_IN_A_ROUND])
    if not period or not known.rack_of or view.at.overrides.paused:
        return None
    racks = _due_racks(view, slurm_racks.members(known.rack_of), period)
    return partial(_compare, view, racks) if racks else None


def _answers_soon(view: View, name: str) -> bool:
    """A node that is undrained for its test shows as not responding, until its slurmd has registered."""
    return name in view.busy and name in view.nodes and not view.nodes[name].answers


def _due_racks(view: View, racks: Mapping[str, Sequence[str]], period: float) -> dict[str, Sequence[str]]:
    known, due = view.context.racks, {}
    for rack, nodes in racks.items():
        trays = [known.trays.get(name) for name in nodes]
        every = period if any(tray is None or tray.in_rack for tray in trays) else _NO_TRAYS_SECONDS
        if every == period and rack in known.with_news:
            every = min(period, _NEWS_SECONDS)
        if view.workers.may_try(_DUTY, rack, every):
            due[rack] = nodes
        if sum(map(len, due.values())) >= _NODES_IN_A_ROUND:
            break
    view.workers.note_try(_DUTY, due)
    known.with_news -= due.keys()
    return due


@duty("rack incidents")
def follow_incidents(view: View) -> None:
    incidents.follow(view)


@duty(_NEWS)
def note_news(view: View) -> None:
    """A hook announces a new domain through its journal. A node that was out may return with one."""
    known = view.context.racks
    if known.rack_of:
        notes = {(name, extra.note(node, extra.JOURNAL)) for name, node in view.nodes.items() if node.extra}
        announcing = {name for name, note in notes - known.last_notes if note}
        out = {name for name, node in view.nodes.items() if not node.answers or node.out_of_service}
        changed = announcing | (known.last_out - out)
        known.with_news |= {known.rack_of[name] for name in changed if name in known.rack_of}
        known.last_out, known.last_notes = out, notes


def _read_layout(view: View, stop: threading.Event) -> None:
    context = view.context
    rack_of = slurm_racks.by_node(context.config, context.slurm)
    context.racks.keep_racks(dict.fromkeys(context.racks.racks.keys() - set(rack_of.values())))
    context.racks.rack_of = rack_of


def _ask(view: View, names: Sequence[str], stop: threading.Event) -> None:
    survey.ask(view, view.context.steps(view.context.config, None, stop), names)


def _compare(view: View, racks: Mapping[str, Sequence[str]], stop: threading.Event) -> None:
    survey.compare(view, view.context.steps(view.context.config, None, stop), racks)
