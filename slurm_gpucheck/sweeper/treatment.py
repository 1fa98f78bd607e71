"""Giving nodes a remedy: evidence first, then the count, then the remedy."""

import threading
from collections.abc import Mapping
from functools import partial

from slurm_gpucheck.drain import ownership
from slurm_gpucheck.drain.door import NodeTest
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.incident import Incident, Stage
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper import evidence, planned_reboot, policy
from slurm_gpucheck.sweeper.context import Context
from slurm_gpucheck.sweeper.remedies import Remedy, Treatment
from slurm_gpucheck.sweeper.situation import Step


def treat(
    context: Context, remedy: Remedy, incidents: Mapping[str, Incident], steps: Steps, is_ours: NodeTest
) -> dict[str, Incident]:
    """Returns the incidents of the nodes that got it. One whose evidence cannot be saved gets nothing."""
    saved = evidence.collect(context, steps, list(incidents), f"before {remedy.name}")
    at = context.fresh_situation()
    treated = {}
    for node in context.slurm.nodes(list(saved)):
        incident = incidents[node.name]
        if not is_ours(node) or policy.next_remedy(incident, at) is not remedy:
            continue
        # It is counted before it is done, so that no crash can win the node another.
        incident = incident._replace(remedies_tried=incident.remedies_tried + 1, fault_confirmed=False)
        if remedy.reboots:
            incident = incident.moved_to(Stage.REBOOTING)._replace(due=at.now + at.settings.reboot_seconds)
        event = Event(at.now, node.name, Kind.REMEDY, remedy.label, incident.reason.check, remedy.name)
        context.keep(node.name, Step(incident, (event,)))
        treated[node.name] = incident
    failures = remedy.apply(Treatment(list(treated), context.settings, steps, context.door, is_ours))
    for name, why in failures.items():
        event = Event(context.now(), name, Kind.REMEDY, f"the {remedy.name} failed: {why}")
        context.keep(name, Step(treated[name], (event,)))
    return treated


def reboot(context: Context, remedy: Remedy, incident: Incident, stop: threading.Event) -> None:
    steps = context.steps(context.config, None, stop)
    is_ours = partial(_is_idle_and_ours, incident)
    if incident.awaits_planned_reboot:
        planned_reboot.reboot(context, incident, steps, is_ours)
    elif not treat(context, remedy, {incident.node: incident}, steps, is_ours):
        problem = f"the {remedy.name} was put off: its evidence could not be saved, or the node changed"
        context.keep(incident.node, policy.interrupted(incident, context.situation(), problem))


def _is_idle_and_ours(incident: Incident, node: Node) -> bool:
    return node.idle and ownership.shows(node, incident.reason)
