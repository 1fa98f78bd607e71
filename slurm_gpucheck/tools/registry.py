"""Declaring the adapter of an outside tool, and finding one by name."""

import importlib
import math
import os
import pkgutil
import re
from collections.abc import Callable
from functools import cache, wraps
from typing import NamedTuple

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.model.text import one_line, suggestion
from slurm_gpucheck.tools.common import Judged, Unreadable
from slurm_gpucheck.tools.labels import without_labels

ENTRY_POINT_GROUP = "slurm_gpucheck.tools"
Judge = Callable[[str], Judged]

# What an adapter raises when it indexes or converts output of a shape that it did not expect.
_WRONG_SHAPE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
_UTF_16 = re.compile(r"(?:[^\0]\0){8}")


class Tool(NamedTuple):
    name: str  # as `gpucheck parse` takes it
    check: str  # the deep check that its findings belong to
    judge: Judge


_TOOLS: dict[str, Tool] = {}
_broken_plugins: dict[str, str] = {}  # entry point -> why it did not load


def adapter(name: str, *, check: str) -> Callable[[Judge], Judge]:
    """Registers a function that judges a tool's output.

    The function gets the text without launchers' labels, colours or spaces at the ends of lines.
    Output that it cannot read gives one `unknown` finding with the cause, never an exception.
    """

    def register(read: Judge) -> Judge:
        if name.lower() in _TOOLS:
            raise ValueError(f"there is already an adapter named {name!r}")

        @wraps(read)
        def judge(text: str) -> Judged:
            findings, measurements = _judge_or_explain(name, read, text)
            return Judged(
                [finding._replace(check=check) for finding in findings],
                [measurement._replace(check=check) for measurement in measurements],
            )

        _TOOLS[name.lower()] = Tool(name, check, judge)
        return judge

    return register


def _judge_or_explain(name: str, read: Judge, text: str) -> Judged:
    try:
        return _judge(read, text)
    except Unreadable as error:
        cause = str(error)
    except _WRONG_SHAPE as error:
        cause = f"it is cut off or another tool's ({type(error).__name__}: {error})"
    message = one_line(f"no result in the output of {name}: {cause}", 300)
    return Judged([Finding("", Status.UNKNOWN, message)], [])


def _judge(read: Judge, text: str) -> Judged:
    if not text.strip():
        raise Unreadable("it is empty")
    if _UTF_16.search(text[:100]):
        raise Unreadable("it is UTF-16 text; save it as UTF-8")
    judged = read(without_labels(text))
    if not judged.findings:
        raise Unreadable("its adapter gave no finding")
    for measurement in judged.measurements:
        if not math.isfinite(measurement.value) or measurement.value < 0:
            raise Unreadable(f"no run can give a {measurement.name} of {measurement.value:g}")
    return judged


@cache
def all_tools() -> dict[str, Tool]:
    from importlib.metadata import entry_points

    for module in pkgutil.iter_modules([os.path.dirname(__file__)]):
        importlib.import_module(f"{__package__}.{module.name}")
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except (Exception, SystemExit) as error:
            _broken_plugins[entry.name.lower()] = f"{type(error).__name__}: {error}"
    return _TOOLS


def tool_named(name: str) -> Tool:
    """Raises GpucheckError for a name that nothing implements."""
    tools, key = all_tools(), name.lower()
    if key in tools:
        return tools[key]
    if key in _broken_plugins:
        raise GpucheckError(f"the adapter for {name} did not load: {_broken_plugins[key]}")
    raise GpucheckError(f"there is no adapter for {name!r}; {suggestion(key, sorted(tools))}")
