"""Draining the next nodes of a rolling reboot. From there each is an incident: it is rebooted and tested."""

import threading
from functools import partial

from slurm_gpucheck.drain import rolling_reboot
from slurm_gpucheck.drain.rolling_reboot import Plan, Progress
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.reason import MAINTENANCE, Reason
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.sweeper.duties import due_among, duty
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import Job
from slurm_gpucheck.system.hostlist import fold

_DUTY = "rolling reboot"
_RETRY_SECONDS = 10.0


@duty(_DUTY)
def roll_on(view: View) -> Job | None:
    plan = rolling_reboot.current(view.reservations)
    if plan is None or view.at.overrides.paused:
        return None
    progress = _progress(view, plan)
    job: Job
    if len(progress.failed) >= plan.stop_after or not (progress.waiting or progress.under_way):
        job = partial(_end, view.context, plan, progress)
    else:
        chosen = _next_nodes(view, progress, plan.at_once - len(progress.under_way))
        still_queued = set(progress.under_way).intersection(plan.queue)  # after a crash in `_begin`
        if not (chosen or still_queued):
            return None
        job = partial(_begin, view.context, plan, chosen, still_queued)
    return job if due_among(view, _DUTY, [str(hash(repr((plan, progress))))], _RETRY_SECONDS) else None


def _progress(view: View, plan: Plan) -> Progress:
    """A node in a test is not done, even while it is undrained and Slurm has no copy of its reason."""
    progress = rolling_reboot.progress(plan, view.nodes)
    unproven = [name for name in progress.done if name in view.incidents]
    done = [name for name in progress.done if name not in view.incidents]
    return progress._replace(done=done, under_way=progress.under_way + unproven)


def _next_nodes(view: View, progress: Progress, room: int) -> list[Node]:
    """Idle ones first. A storm may well come from the new boots, so none begins during one."""
    if view.at.storms:
        return []
    taken = view.busy | view.workers.nodes_in() | view.reserved.keys()
    free = [view.nodes[name] for name in progress.waiting if name not in taken]
    return sorted(free, key=lambda node: not node.idle)[: max(0, room)]


def _begin(context: Context, plan: Plan, nodes: list[Node], begun: set[str], stop: threading.Event) -> None:
    def reason_for(node: Node) -> Reason | None:
        return None if node.out_of_service else rolling_reboot.REASON

    if rolling_reboot.current(context.slurm.reservations()) != plan:  # cancelled, or this pass's view is old
        return
    begun = begun.union(context.door.overrule(nodes, reason_for))
    if begun:
        rolling_reboot.take_from_queue(context.slurm, plan, begun)


def _end(context: Context, plan: Plan, progress: Progress, stop: threading.Event) -> None:
    if rolling_reboot.current(context.slurm.reservations()) != plan:
        return
    context.check_lease()
    rolling_reboot.end(context.slurm)
    is_stopped = len(progress.failed) >= plan.stop_after
    parts = [f"the rolling reboot has {'STOPPED' if is_stopped else 'ended'}"]
    if progress.failed:
        parts.append(f"{fold(progress.failed)} did not return: see `gpucheck why`")
    parts.append(f"{len(progress.done)} of {len(plan.nodes)} nodes are done")
    if progress.under_way:
        parts.append(f"{fold(progress.under_way)} will still be finished")
    if not_begun := progress.waiting + progress.left_out:
        parts.append(f"not rebooted: {fold(not_begun)}")
    text = "; ".join(parts)
    log.warning("%s", text)
    context.archive.keep({}, Event(context.now(), "", Kind.MAINTENANCE, text, MAINTENANCE))
    context.monitor.notify("error" if is_stopped else "maintenance", progress.failed, MAINTENANCE, text)
