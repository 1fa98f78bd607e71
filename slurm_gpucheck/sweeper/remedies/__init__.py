"""What the sweeper may do to a node to cure a fault. Every module here is loaded, and declares one."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.model.results import Action
from slurm_gpucheck.model.text import suggestion

if TYPE_CHECKING:
    from slurm_gpucheck.drain.door import Door, NodeTest
    from slurm_gpucheck.remote.steps import Steps


class Treatment(NamedTuple):
    """The idle nodes that are to get a remedy, with their evidence saved, and the ways to reach them."""

    nodes: Sequence[str]
    settings: SweeperSettings
    steps: "Steps"
    door: "Door"
    is_ours: "NodeTest"


Apply = Callable[[Treatment], Mapping[str, str]]  # gives the nodes on which it failed, with why
A = TypeVar("A", bound=Apply)


class Remedy(NamedTuple):
    name: str
    label: str
    cures: frozenset[Action]
    reboots: bool
    apply: Apply


_REMEDIES: dict[str, Remedy] = {}


def remedy(name: str, label: str, *, cures: Sequence[Action], reboots: bool = False) -> Callable[[A], A]:
    """Registers a remedy for the faults with those actions. The site must still switch it on.

    One that does not reboot runs in the test's job, just before the checks. One that does runs outside
    any test, and the sweeper then waits for the node's new boot.
    """

    def register(apply: A) -> A:
        _REMEDIES[name] = Remedy(name, label, frozenset(cures), reboots, apply)
        return apply

    return register


@cache
def all_remedies() -> dict[str, Remedy]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return _REMEDIES


def switched_on(settings: SweeperSettings) -> list[Remedy]:
    """Those that keep the node up come first. Raises ConfigError for a name that nothing implements."""
    known = all_remedies()
    names = [name for name, is_on in (("reset", settings.reset), ("reboot", settings.reboot)) if is_on]
    for name in settings.remedies:
        if name not in known:
            raise ConfigError(f"sweeper.remedies cannot be {name!r:.60}; {suggestion(name, list(known))}")
        if name not in names:
            names.append(name)
    return sorted((known[name] for name in names), key=lambda each: each.reboots)


def allowed_for(action: Action | None, settings: SweeperSettings) -> list[Remedy]:
    return [each for each in switched_on(settings) if action in each.cures]
