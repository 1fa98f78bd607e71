"""Finding nodes whose hooks have gone silent. A healthy hook tells Slurm nothing, so each node is asked."""

import threading
from dataclasses import dataclass
from functools import partial

from slurm_gpucheck.config import Config
from slurm_gpucheck.history.topics import SILENT
from slurm_gpucheck.model.text import span
from slurm_gpucheck.node import hook_times
from slurm_gpucheck.remote.task import Answer, Task
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper import node_tasks
from slurm_gpucheck.sweeper.duties import due_among, duty
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import Job

_DUTY = "roll call"
_NODES_IN_A_ROUND = 64
_ROUNDS_IN_A_PERIOD = 360  # so a period reaches 23,000 nodes
_MISSED_CHECKS = 3
_LEAST_SILENCE_SECONDS = 900.0


@dataclass(frozen=True)
class SinceLastHook(Task[float | None]):
    """Seconds, by the node's own clock. None if no hook has ever run there."""

    def run(self, config: Config) -> float | None:
        return hook_times.seconds_since_last()


@duty(_DUTY)
def roll_call(view: View) -> Job | None:
    """It begins one round after the sweeper's start, so `--once` never makes one."""
    period = view.at.settings.roll_call_hours * 3600
    round_seconds = period / _ROUNDS_IN_A_PERIOD
    if not period or view.at.overrides.paused or view.workers.horizon is not None:
        return None
    if view.at.now - view.workers.started < round_seconds or not due_among(view, _DUTY, [""], round_seconds):
        return None
    unasked = [
        name
        for name, node in view.nodes.items()
        if node.answers and not node.out_of_service and view.workers.may_try(_DUTY, name, period)
    ]
    free = [name for name in unasked if name not in view.busy]
    names = due_among(view, _DUTY, free[:_NODES_IN_A_ROUND], period)
    return partial(_ask, view, names) if names else None


def _ask(view: View, names: list[str], stop: threading.Event) -> None:
    context = view.context
    interval = context.slurm.site_config().number("HealthCheckInterval") or 0
    answers = context.steps(context.config, None, stop).each(names, SinceLastHook(), node_tasks.SECONDS)
    notes = {}
    for name, answer in answers.items():
        problem = silence_of(view.nodes[name], answer, interval)
        notes[name] = {"at": context.now(), "problem": problem} if problem else None
    context.archive.write(lambda history: history.note(SILENT, notes))


def silence_of(node: Node, answer: Answer[float | None], check_interval: float) -> str:
    """Empty if its hooks have run as often as they should. Slurm may spare a busy node its health check."""
    if answer.problem:
        return f"gpucheck does not run there: {answer.problem}"
    if answer.value is None:
        return "no hook has ever run there" if check_interval or not node.idle else ""
    allowed = max(_MISSED_CHECKS * check_interval, _LEAST_SILENCE_SECONDS)
    if check_interval and node.idle and answer.value > allowed:
        return f"no hook has run there for {span(answer.value)}"
    return ""
