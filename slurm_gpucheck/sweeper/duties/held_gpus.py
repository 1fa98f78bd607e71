"""Keeping each GPU hold in force, and ending it at its time or when its card is swapped.

A node that is out of service gives up its holder, so that it can become idle for a test or a reboot. A guard
keeps jobs off it until it has the holder again.
"""

import threading
from functools import partial

from slurm_gpucheck.drain import gpu_holds, suspects
from slurm_gpucheck.drain.gpu_holds import HeldNode
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.gpu_hold import GpuHold
from slurm_gpucheck.sweeper import gpu_hold_tasks
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.sweeper.duties import due_among, duty
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import Job

_DUTY = "held GPU"
_CLOSED_SECONDS = 30.0  # between two tries to open a node that a guard keeps closed
_COMMAND_SECONDS = 15.0  # a guard that is younger may belong to a `hold --gpu` that is still at work
_CALM_SECONDS = 120.0


@duty(_DUTY)
def keep_holds(view: View) -> Job | None:
    holds, guarded = gpu_holds.listed(view.reservations), gpu_holds.guarded(view.reservations)
    due = []
    for name in sorted((holds.keys() | guarded.keys()) & view.nodes.keys()):
        is_guard_new = abs(view.at.now - guarded.get(name, 0.0)) < _COMMAND_SECONDS
        if is_guard_new and view.workers.horizon is None:
            continue
        node = view.nodes[name]
        in_force = [hold for hold in holds.get(name, ()) if hold.until > view.at.now]
        is_closed = name in guarded and not _must_become_idle(view, name)
        # Any change in these makes the node due at once.
        state = (name, _must_become_idle(view, name), name in guarded, node.idle, node.answers, in_force)
        if due_among(view, _DUTY, [repr(state)], _CLOSED_SECONDS if is_closed else _CALM_SECONDS):
            due.append(name)
    return partial(_keep_all, view, due) if due else None


def _must_become_idle(view: View, name: str) -> bool:
    node = view.nodes[name]
    is_wanted = name in view.busy or name in suspects.reserved(view.reservations)
    return is_wanted or node.out_of_service or "reboot_requested" in node.states or node.is_powered_down


def _keep_all(view: View, names: list[str], stop: threading.Event) -> None:
    """Trouble with one node must not cost the others their holders."""
    problems = []
    for name in names:
        try:
            _keep(view, name, stop)
        except GpucheckError as error:
            problems.append(f"{name}: {error}")
    if problems:
        raise GpucheckError("; ".join(problems))


def _keep(view: View, name: str, stop: threading.Event) -> None:
    context, node = view.context, view.nodes[name]
    context.check_lease()
    held = HeldNode(context.slurm, name)
    listed = held.holds()
    holds = [hold for hold in listed if hold.until > context.now()]
    _end(context, held, [hold for hold in listed if hold not in holds], "its time is up")
    if node.answers:  # it may have lost its copy in a boot
        _end(context, held, _store(context, name, holds, stop), "another card is in its slot")
    stored, holds = holds, held.holds()  # a person may have changed them too
    if node.answers and holds != stored:
        _store(context, name, holds, stop)
    if holds and _must_become_idle(view, name):
        held.step_aside(holds)
    elif problem := held.settle(node, holds, stop.is_set):
        log.info("%s takes no new job until its held GPU is kept from them: %s", name, problem)


def _store(context: Context, name: str, holds: list[GpuHold], stop: threading.Event) -> list[GpuHold]:
    """Returns the holds whose cards have been swapped."""
    steps = context.steps(context.config, None, stop)
    answer = steps.each([name], gpu_hold_tasks.StoreHolds(tuple(holds)), gpu_hold_tasks.SECONDS)[name]
    if answer.problem:
        log.warning("%s could not be told of its held GPUs: %s", name, answer.problem)
    return answer.value or []


def _end(context: Context, held: HeldNode, holds: list[GpuHold], why: str) -> None:
    held.remove(holds)
    for hold in holds:
        text = f"{hold.label} is no longer held: {why}"
        log.info("%s: %s", held.name, text)
        event = Event(context.now(), held.name, Kind.GPU_RELEASED, text, device=hold.address)
        context.archive.keep({}, event._replace(serial=hold.card or None))
