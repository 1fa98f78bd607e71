"""What the sweeper does beside tests and remedies. Every module here is loaded, and declares some."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from slurm_gpucheck.sweeper.context import log
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import Job

Plan = Callable[[View], Job | None]
P = TypeVar("P", bound=Plan)
_PLANS: dict[str, Plan] = {}
_LOG_A_BUG_SECONDS = 600.0


def duty(name: str) -> Callable[[P], P]:
    """Registers a function that each pass calls, unless the job that it last gave is still running.

    It must be quick, and call nothing. The job that it returns, if any, runs in a thread.
    """

    def register(plan: P) -> P:
        _PLANS[name] = plan
        return plan

    return register


def due_among(view: View, name: str, subjects: list[str], every: float) -> list[str]:
    """The subjects for which a duty has not been tried of late. They count as tried from now on."""
    due = [subject for subject in subjects if view.workers.may_try(name, subject, every)]
    view.workers.note_try(name, due)
    return due


def start_those_due(view: View) -> None:
    for name, plan in _all_plans().items():
        if view.workers.is_running(name) or view.workers.is_resting(name):
            continue
        try:
            job = plan(view)
        except Exception:  # a bug in one duty must not stop tests and resumes
            view.workers.errors += 1
            if due_among(view, "broken duty", [name], _LOG_A_BUG_SECONDS):
                log.exception("the duty %s broke", name)
            continue
        if job:
            view.workers.start(name, job)


@cache
def _all_plans() -> dict[str, Plan]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return _PLANS
