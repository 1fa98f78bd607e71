"""Declaring a check, and wording its findings."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple, TypeVar

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.schema import Setting
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.snapshot import Gpu, Port
from slurm_gpucheck.system import sysfs

ENTRY_POINT_GROUP = "slurm_gpucheck.checks"
_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__))
Function = Callable[..., Iterable[Finding]]
F = TypeVar("F", bound=Function)
Options = Callable[[Config], dict[str, object]]
Subject = Gpu | Port | str | None


class Check(NamedTuple):
    name: str
    function: Function
    own_gpu: bool = False
    about_gpus: bool = False
    settles: bool = False
    flickers: bool = False
    sustained: bool = False
    options: Options | None = None

    @property
    def summary(self) -> str:
        return " ".join((self.function.__doc__ or "").split())

    @property
    def thresholds(self) -> dict[str, Setting]:
        defaults = self.function.__kwdefaults__ or {}
        return {name: spec for name, spec in defaults.items() if isinstance(spec, Setting)}

    @property
    def built_in(self) -> bool:
        return self.function.__module__.startswith("slurm_gpucheck.")


_CHECKS: dict[str, Check] = {}
broken_plugins: dict[str, str] = {}  # entry point -> why it did not load


def check(
    name: str,
    *,
    own_gpu: bool = False,
    about_gpus: bool = False,
    settles: bool = False,
    flickers: bool = False,
    sustained: bool = False,
    options: Options | None = None,
) -> Callable[[F], F]:
    """Registers a check. Its keyword arguments, declared with `setting`, are keys of `[checks.NAME]`.

    own_gpu: a failure proves that this node's own GPU is broken, so it drains even in a storm.
    about_gpus: after a failure, the node must pass the GPU tests to return. `own_gpu` implies it.
    settles: a failure is `unknown` in the grace period after a boot.
    flickers: a failure must show in several readings, within one check.
    sustained: a failure must show in several checks in a row.
    options: gives further keyword arguments from the config. It may raise ConfigError.
    """

    def register(function: F) -> F:
        if name in _CHECKS:
            raise ValueError(f"there is already a check named {name!r}")
        _CHECKS[name] = Check(
            name, function, own_gpu, own_gpu or about_gpus, settles, flickers, sustained, options
        )
        return function

    return register


@cache
def all_checks(absent_vendors: frozenset[str] = frozenset()) -> dict[str, Check]:
    """Those of this folder, of each vendor's `checks` folder, and of the site's entry points.

    The folders of `absent_vendors` are not imported.
    """
    vendors = (name for name in sysfs.names(f"{_PACKAGE_FOLDER}/vendors") if name not in absent_vendors)
    of_vendors = (f"vendors/{name}/checks" for name in vendors)
    for folder in ("checks", *of_vendors):
        for file in sorted(sysfs.names(f"{_PACKAGE_FOLDER}/{folder}")):
            if file.endswith(".py") and not file.startswith("_"):
                __import__(f"slurm_gpucheck.{folder.replace('/', '.')}.{file.removesuffix('.py')}")
    if any(f"[{ENTRY_POINT_GROUP}]" in text for text in _entry_point_files()):
        _load_plugins()
    # Of equal faults, the first gives the drain reason, so the order must not follow that of the imports.
    ordered = sorted(
        _CHECKS.values(), key=lambda c: (not c.built_in, not c.about_gpus, c.function.__module__)
    )
    return {check.name: check for check in ordered}


def _entry_point_files() -> Iterator[str]:
    """importlib.metadata would double a prolog's time, so it is imported only if it will find something."""
    for folder in sys.path:
        for name in sysfs.names(folder):
            if name.endswith((".dist-info", ".egg-info")):
                yield sysfs.text(f"{folder}/{name}/entry_points.txt", 1 << 16) or ""


def _load_plugins() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            loaded = entry.load()
            if callable(loaded) and all(known.function is not loaded for known in _CHECKS.values()):
                check(entry.name)(loaded)
        except (Exception, SystemExit) as error:
            broken_plugins[entry.name] = f"{type(error).__name__}: {error}"


def fail(subject: Subject, text: str, action: Action, *evidence: str) -> Finding:
    return _finding(Status.FAIL, subject, text, action, evidence)


def warn(subject: Subject, text: str, action: Action = Action.NONE, *evidence: str) -> Finding:
    return _finding(Status.WARN, subject, text, action, evidence)


def unknown(subject: Subject, text: str) -> Finding:
    return _finding(Status.UNKNOWN, subject, text, Action.NONE, ())


def skip(subject: Subject, text: str) -> Finding:
    """The check does not apply, and `text` says why."""
    return _finding(Status.SKIP, subject, text, Action.NONE, ())


def _finding(status: Status, on: Subject, text: str, action: Action, evidence: tuple[str, ...]) -> Finding:
    """The runner fills in the check's name."""
    if isinstance(on, Gpu):
        message = f"{on.label} {text}" + (f" ({on.address})" if on.address else "")
        return Finding("", status, message, action, on.address or on.label, evidence, on.serial)
    device = on.name if isinstance(on, Port) else on
    return Finding("", status, f"{device} {text}" if device else text, action, device or None, evidence)
