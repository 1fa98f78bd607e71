"""Declaring a deep check, and finding them all: ours, a site's entry points, and a site's commands."""

import importlib
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache, partial
from typing import Any, TypeVar

from slurm_gpucheck.checks.registry import unknown
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.deep import DeepCommand, DeepSettings
from slurm_gpucheck.config.schema import Setting, validated
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.deep import site_command
from slurm_gpucheck.deep.needs import GPU_LIBRARY
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.deep.result import DeepResult
from slurm_gpucheck.model.errors import ConfigError, GpucheckError
from slurm_gpucheck.model.text import suggestion

ENTRY_POINT_GROUP = "slurm_gpucheck.deep_checks"
_OURS = f"{__package__}.checks"
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]*")  # it ends a drain reason, and is a key of the config
F = TypeVar("F", bound=Callable[..., Any])
Seconds = float | Callable[[Config, Request], float]


class Scope(Enum):
    NODE = "node"  # it runs on each node by itself: takes a NodeUnderTest, and returns a DeepResult
    PAIRS = "pairs"  # it starts tasks on pairs of nodes, through a ClusterUnderTest
    ALL = "all"  # it starts tasks on all nodes at once, through a ClusterUnderTest


@dataclass(frozen=True)
class DeepCheck:
    name: str
    function: Callable[..., Any]
    summary: str
    scope: Scope = Scope.NODE
    needs: Sequence[str] = ()
    may_use: Sequence[str] = ()
    loads_gpus: bool = False
    seconds: Seconds = 600.0
    default: bool = False
    order: int = 1000
    aliases: Sequence[str] = ()
    shows_faults: Sequence[str] = ()
    judged_by: Sequence[str] = ()
    built_in: bool = False
    is_plugin: bool = False  # a site's Python code
    problem: str = ""  # why a plugin did not load

    @property
    def needs_partners(self) -> bool:
        return self.scope is not Scope.NODE

    @property
    def uses_workers(self) -> bool:
        return self.built_in and GPU_LIBRARY in self.needs

    @property
    def tests_gpus(self) -> bool:
        """It is one of the tests that a GPU's fault always needs."""
        return self.default and self.loads_gpus

    @property
    def settings(self) -> dict[str, Setting]:
        defaults = getattr(self.function, "__kwdefaults__", None) or {}
        return {key: spec for key, spec in defaults.items() if isinstance(spec, Setting)}

    def options(self, config: Config) -> dict[str, Any]:
        """The function's keyword arguments, from `[deep.checks.NAME]`."""
        if self.problem:
            return {}
        table = _by_name(config.section(DeepSettings).checks).get(self.name, {})
        return validated(self.settings, table, f"deep.checks.{self.name}")

    def time_limit(self, config: Config, request: Request) -> float:
        return self.seconds(config, request) if callable(self.seconds) else self.seconds


_CHECKS: dict[str, DeepCheck] = {}


def deep_check(
    name: str,
    *,
    scope: Scope = Scope.NODE,
    needs: Sequence[str] = (),
    may_use: Sequence[str] = (),
    loads_gpus: bool = False,
    seconds: Seconds = 600.0,
    default: bool = False,
    order: int = 1000,
    aliases: Sequence[str] = (),
    shows_faults: Sequence[str] = (),
    judged_by: Sequence[str] = (),
) -> Callable[[F], F]:
    """Registers a deep check. Keyword arguments declared with `setting` are keys of `[deep.checks.NAME]`.

    needs: programs and Python packages without which it cannot run.
    may_use: more of them, for a check across nodes to choose from.
    loads_gpus: a busy GPU makes it `unknown`, and a node with none skips it. Needing CuPy implies this.
    seconds: the time to allow it, on top of the request's GPU load.
    default: it runs when no check is named.
    order: lower runs earlier. Checks of one node run before those across nodes.
    aliases: other names for `--checks`. Several checks may share one.
    shows_faults: the faults of `--inject` that it notices.
    judged_by: the keys of other tables that its verdict depends on, for `gpucheck checks`.
    """

    def register(function: F) -> F:
        if name in _CHECKS or not _NAME.fullmatch(name):
            raise ValueError(f"a deep check needs a name of its own, one word in lower case, not {name!r}")
        built_in = function.__module__.startswith(_OURS)
        _CHECKS[name] = DeepCheck(
            name=name,
            function=function,
            summary=" ".join((function.__doc__ or "").strip().partition("\n\n")[0].split()),
            scope=scope,
            needs=needs,
            may_use=may_use,
            loads_gpus=loads_gpus or "cupy" in needs or GPU_LIBRARY in needs,
            seconds=seconds,
            default=default,
            order=order,
            aliases=aliases,
            shows_faults=shows_faults,
            judged_by=judged_by,
            built_in=built_in,
            is_plugin=not built_in,
        )
        return function

    return register


def all_deep_checks(config: Config) -> dict[str, DeepCheck]:
    """In running order."""
    checks = dict(_installed())
    for name, table in _by_name(config.section(DeepSettings).commands).items():
        if name in checks or not _NAME.fullmatch(name):
            raise ConfigError(f"deep.commands.{name}: the name must be one word that no other check has")
        checks[name] = _command_check(name, DeepCommand(table, f"deep.commands.{name}"))
    ordered = sorted(checks.values(), key=lambda check: (check.needs_partners, check.order, check.name))
    return {check.name: check for check in ordered}


def default_checks(config: Config) -> tuple[str, ...]:
    return tuple(name for name, check in all_deep_checks(config).items() if check.default)


def select(config: Config, words: Iterable[str]) -> tuple[str, ...]:
    """The checks that names and aliases stand for, in running order. A word may be a list with commas."""
    checks = all_deep_checks(config)
    valid = [*checks, *(alias for check in checks.values() for alias in check.aliases)]
    wanted = _split(words)
    for name in wanted:
        if name not in valid:
            raise GpucheckError(f"no check {name!r:.40}; {suggestion(name, valid)}")
    if not wanted:
        raise GpucheckError(f"no check is named: choose from {', '.join(checks)}")
    return tuple(name for name, check in checks.items() if {name, *check.aliases} & set(wanted))


def asked_by_name(config: Config, words: Iterable[str]) -> tuple[str, ...]:
    """As `select`, but an alias of several checks, such as `gpu`, does not insist on the optional ones."""
    checks, names = all_deep_checks(config), set[str]()
    for word in _split(words):
        members = select(config, [word])
        names.update(name for name in members if len(members) == 1 or checks[name].default)
    return tuple(name for name in checks if name in names)


def validate(config: Config) -> None:
    """Raises ConfigError for a table or a name in the config that no deep check has."""
    from slurm_gpucheck.checks.registry import all_checks

    checks = all_deep_checks(config)
    for name in checks:
        if name in all_checks() or name in config.commands:
            raise ConfigError(f"a fast check and a deep check are both named {name!r}: rename the site's")
    for name in _by_name(config.section(DeepSettings).checks):
        if name not in checks:
            raise ConfigError(f"unknown key {f'deep.checks.{name}'!r:.80}; {suggestion(name, [*checks])}")
        checks[name].options(config)
    for name in _split(config.section(SweeperSettings).checks):
        if name not in checks:
            raise ConfigError(f"sweeper.checks cannot be {name!r:.60}; {suggestion(name, [*checks])}")


def _split(words: Iterable[str]) -> list[str]:
    return [name for word in words for part in word.split(",") if (name := part.strip().lower())]


def _by_name(tables: Mapping[str, Any]) -> dict[str, Any]:
    return {name.strip().lower(): table for name, table in tables.items()}


def _command_check(name: str, command: DeepCommand) -> DeepCheck:
    return DeepCheck(
        name,
        partial(site_command.run, name, command),
        " ".join(command.command),
        needs=command.command[:1],
        loads_gpus=command.gpus,
        seconds=command.timeout_seconds + 2 * site_command.STOP_SECONDS,
    )


@cache
def _installed() -> dict[str, DeepCheck]:
    from importlib.metadata import entry_points

    for module in pkgutil.iter_modules(importlib.import_module(_OURS).__path__):
        importlib.import_module(f"{_OURS}.{module.name}")
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            loaded = entry.load()
            if callable(loaded) and all(check.function is not loaded for check in _CHECKS.values()):
                deep_check(entry.name)(loaded)
        except (Exception, SystemExit) as error:
            why = f"the plugin {entry.name} did not load: {type(error).__name__}: {error}"
            broken = DeepCheck(entry.name, partial(_cannot_load, why), why, problem=why)
            _CHECKS.setdefault(entry.name, broken)
    return _CHECKS


def _cannot_load(why: str, node: object) -> DeepResult:
    return DeepResult([unknown(None, why)])
