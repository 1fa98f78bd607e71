"""The sweeper's work outside a fence: looking at waiting nodes, rebooting, and recovering."""

import threading
from collections.abc import Mapping, Sequence

from slurm_gpucheck.history.model import Event, Kind, Record
from slurm_gpucheck.model.results import Action, Report
from slurm_gpucheck.sweeper import evidence, fence, policy, reasons
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.sweeper.policy import Step

_LOOK_SECONDS = 30.0
_LATE_WRITE_SECONDS = 1.0


def look(context: Context, nodes: Sequence[str], stop: threading.Event) -> dict[str, Report]:
    """The fast checks, with no job and no undrain. They can bring a test forward, but never stand for one."""
    answers = context.steps(context.config, None, stop).each(
        nodes, {"op": "suite", "checks": ["fast"]}, _LOOK_SECONDS
    )
    return {
        node: Report.from_json(answer.value["report"]) for node, answer in answers.items() if answer.value
    }


def save_evidence(context: Context, nodes: Sequence[str], stop: threading.Event) -> dict[str, str | None]:
    return evidence.collect(context, context.steps(context.config, None, stop), nodes, "drained")


def reboot(context: Context, record: Record, stop: threading.Event) -> None:
    """It is counted before it is asked for, so that no crash can win a node another."""
    name, steps = record.node, context.steps(context.config, None, stop)
    if not evidence.collect(context, steps, [name], "before reboot"):
        step = policy.interrupted(
            record, context.situation(), "its evidence could not be saved before a reboot"
        )
        context.keep(name, step)
        return
    at = context.situation(context.slurm.reservations())
    node = context.slurm.node(name)
    if node.idle and reasons.still_has(node, record.reason) and policy.remedy(record, at) is Action.REBOOT:
        event = Event(at.now, name, Kind.REMEDY, "reboot", reasons.parsed(record.reason).check, "reboot")
        due = at.now + at.settings.reboot_seconds
        record = record._replace(
            stage=policy.REBOOTING, remedies=record.remedies + 1, due=due, confirmed=False
        )
        context.keep(name, Step(record, (event,)))
        context.slurm.reboot(name)


def recover(context: Context, name: str, records: Mapping[str, Record]) -> None:
    """Takes down a fence that no test owns. Its nodes have proved nothing, so they stay out."""
    log.warning("taking down %s, which an unfinished test left", name)
    left = fence.Fence(context, name)
    context.sleep(_LATE_WRITE_SECONDS)  # a controller that has just thawed may still hold a write of ours
    left.end_job()
    at = context.situation()
    fence.settle(context, records, {node: policy.interrupted(record, at) for node, record in records.items()})
    left.close()
