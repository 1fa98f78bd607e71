"""What the adapters of outside tools share."""

import functools
import json
import math
from collections.abc import Callable
from typing import Any

from slurm_gpucheck.model.results import Finding, Measurement, Status
from slurm_gpucheck.model.text import one_line

Judged = tuple[list[Finding], list[Measurement]]


class Unreadable(Exception):
    """The output proves nothing. The message says why."""


def adapter(check: str, tool: str) -> Callable[[Callable[[str], Judged]], Callable[[str], Judged]]:
    """Makes a reader total: empty, cut-off or foreign output is `unknown`, with the cause."""

    def decorate(read: Callable[[str], Judged]) -> Callable[[str], Judged]:
        @functools.wraps(read)
        def judge(text: str) -> Judged:
            try:
                if not text.strip():
                    raise Unreadable("it is empty")
                findings, measurements = read(text)
                if not all(math.isfinite(m.value) and m.value >= 0 for m in measurements):
                    raise Unreadable("it holds a figure that no run can give")
                return findings, [measurement._replace(check=check) for measurement in measurements]
            except Unreadable as error:
                cause = str(error)
            except (
                LookupError,
                TypeError,
                ValueError,
                AttributeError,
                ArithmeticError,
                RecursionError,
            ) as error:
                cause = f"it is cut off or not {tool}'s ({type(error).__name__}: {error})"
            return [
                Finding(check, Status.UNKNOWN, one_line(f"no result in {tool}'s output: {cause}", 300))
            ], []

        return judge

    return decorate


def json_in(text: str) -> Any:
    """The JSON object in some output, which may have warnings around it."""
    start = next(
        (at for at in (0 if text.lstrip().startswith("{") else -1, text.find("\n{")) if at >= 0), None
    )
    if start is None:
        raise Unreadable(f"it is not JSON: {text.strip()[:120]}")
    try:
        return json.JSONDecoder().raw_decode(text[start:].lstrip())[0]
    except json.JSONDecodeError as error:
        raise Unreadable(f"its JSON is cut off or damaged: {error}") from None
