"""Rebooting a node that a rolling reboot has drained. It is no remedy, and counts as none."""

from collections.abc import Callable

from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.incident import Incident, Stage
from slurm_gpucheck.model.reason import MAINTENANCE
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper import node_tasks, policy
from slurm_gpucheck.sweeper.context import Context
from slurm_gpucheck.sweeper.situation import Step


def reboot(context: Context, incident: Incident, steps: Steps, is_ours: Callable[[Node], bool]) -> None:
    """The old boot's id is read first, as only another id proves that the node has rebooted."""
    name = incident.node
    answer = steps.each([name], node_tasks.ReadBootId(), node_tasks.SECONDS)[name]
    at = context.fresh_situation()
    if at.overrides.paused:
        return
    if not answer.value:
        problem = f"its reboot was put off, as its boot id could not be read: {answer.problem}"
        context.keep(name, policy.interrupted(incident, at, problem))
        return
    if context.door.reboot(name, is_ours):
        rebooting = incident.moved_to(Stage.REBOOTING)._replace(
            boot_id=answer.value, due=at.now + at.settings.reboot_seconds, has_rebooted=True, problem=""
        )
        event = Event(at.now, name, Kind.MAINTENANCE, "rebooting, as planned", MAINTENANCE)
        context.keep(name, Step(rebooting, (event,)))
