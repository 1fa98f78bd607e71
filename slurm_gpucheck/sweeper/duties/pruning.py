"""Dropping old history, in a way that a wrong clock cannot turn into a loss."""

from functools import partial

from slurm_gpucheck.history.store import History
from slurm_gpucheck.sweeper.duties import due_among, duty
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import Job

_DAY = 86400.0


@duty("prune")
def prune(view: View) -> Job | None:
    if not due_among(view, "prune", [""], _DAY):
        return None
    change = partial(prune_history, view.at.now, view.at.settings.history_days)
    return lambda stop: view.context.archive.write(change)


def prune_history(now: float, days: float, history: History) -> None:
    """Age is counted from a trusted time, which follows the clock by at most two days in a day."""
    last = history.noted("sweeper", "pruned")
    if last and abs(now - last["at"]) < _DAY:
        return
    trusted = min(now, (last["trusted"] if last else _newest_before(now - _DAY, history)) + 2 * _DAY)
    history.prune(trusted - days * _DAY)
    history.note("sweeper", {"pruned": {"at": now, "trusted": trusted}})


def _newest_before(moment: float, history: History) -> float:
    """Events of the last day do not count, as this very run may have written them by the wrong clock."""
    older = history.events(until=moment, limit=1)
    return older[0].time if older else moment
