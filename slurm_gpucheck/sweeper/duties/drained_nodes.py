"""Duties towards drained nodes, with no job and no undrain. Each step runs the site's prolog."""

import threading
from functools import partial

from slurm_gpucheck.model.incident import Incident, Stage, Watch
from slurm_gpucheck.model.results import GpuIdentity, Report
from slurm_gpucheck.remote.fast_checks import FastChecks
from slurm_gpucheck.remote.task import Upgrade
from slurm_gpucheck.sweeper import evidence, node_tasks, planning, policy, reason_copies
from slurm_gpucheck.sweeper.duties import due_among, duty
from slurm_gpucheck.sweeper.situation import Situation
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import Job

_BOOT_WATCH_SECONDS = 10.0  # where `watch_seconds` is off
_EVIDENCE_RETRY_SECONDS = 300.0
_COPY_RETRY_SECONDS = 60.0
_POWER_UP_RETRY_SECONDS = 300.0


@duty("look")
def look(view: View) -> Job | None:
    """The fast checks can bring a test forward, but never stand for one."""
    every = view.at.settings.watch_seconds
    watched = [
        name
        for name, incident in _idle(view).items()
        if incident.stage is Stage.REBOOTING
        or (every and incident.stage is Stage.WAITING and incident.watch is Watch.ON)
    ]
    names = due_among(view, "look", watched, every or _BOOT_WATCH_SECONDS)
    return partial(_look, view, names) if names else None


def _look(view: View, names: list[str], stop: threading.Event) -> None:
    steps = view.context.steps(view.context.config, None, stop)
    for name, answer in steps.each(names, FastChecks(), node_tasks.SECONDS).items():
        if answer.value:
            report = view.context.racks.judged(answer.value._replace(node=name), view.incidents[name])
            view.amendments.put((name, partial(_after_look, report)))
        elif answer.upgrade:
            view.amendments.put((name, partial(_after_other_version, answer.upgrade)))


def _after_look(report: Report, incident: Incident, at: Situation) -> Incident:
    return policy.after_look(incident, report, at)._replace(upgrade="")


def _after_other_version(older: Upgrade, incident: Incident, at: Situation) -> Incident:
    incident = incident._replace(upgrade="node" if older is Upgrade.NODE else "sweeper")
    if incident.stage is Stage.REBOOTING:  # it answers, so it must not be held for failing to come back
        return incident._replace(due=at.now + at.settings.reboot_seconds)
    return incident


@duty("evidence")
def save_evidence(view: View) -> Job | None:
    """A held node gets no test, which would have saved it."""
    unsaved = [n for n, each in _idle(view).items() if each.stage is Stage.HELD and not each.evidence_saved]
    names = due_among(view, "evidence", unsaved, _EVIDENCE_RETRY_SECONDS)
    return partial(_save_evidence, view, names) if names else None


def _save_evidence(view: View, names: list[str], stop: threading.Event) -> None:
    steps = view.context.steps(view.context.config, None, stop)
    for name, card in evidence.collect(view.context, steps, names, "drained").items():
        view.amendments.put((name, partial(_after_evidence, card)))


def _after_evidence(card: GpuIdentity | None, incident: Incident, at: Situation) -> Incident:
    return incident.blaming(card)._replace(evidence_saved=True)


@duty("reason copy")
def copy_reasons(view: View) -> Job | None:
    incidents = view.free_incidents()
    missing = reason_copies.missing((view.nodes[name] for name in incidents), incidents)
    names = due_among(view, "reason copy", list(missing), _COPY_RETRY_SECONDS)
    if not names:
        return None
    return lambda stop: reason_copies.save(view.context, {name: missing[name] for name in names})


@duty("power up")
def power_up(view: View) -> Job | None:
    """Power saving suspends a drained node too, and no job would ever wake it for its test."""
    asleep = [
        name
        for name, incident in view.free_incidents().items()
        if incident.stage is Stage.WAITING
        and incident.due <= view.at.now
        and view.nodes[name].states >= {"powered_down", "drain"}
        and view.nodes[name].is_powered_down
        and not view.at.overrides.paused
    ]
    names = due_among(view, "power up", asleep, _POWER_UP_RETRY_SECONDS)
    return (lambda stop: view.context.door.power_up(names)) if names else None


def _idle(view: View) -> dict[str, Incident]:
    if view.at.overrides.paused:
        return {}
    return {
        name: incident
        for name, incident in view.free_incidents().items()
        if view.nodes[name].idle or not planning.obstacle(view.nodes[name], {})
    }
