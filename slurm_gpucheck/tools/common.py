"""What the adapters share: their result, and finding JSON among other output."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from slurm_gpucheck.model.results import Action, Finding, Measurement, Status
from slurm_gpucheck.model.text import one_line

_OBJECT_START = re.compile(r'^[ \t]*(\{)\s*(?:"|\Z)', re.MULTILINE)


class Judged(NamedTuple):
    findings: list[Finding]
    measurements: list[Measurement]


class Unreadable(Exception):
    """The output says nothing of the node, so the verdict is `unknown`. The message says why."""


def passed(message: str, measurements: Iterable[Measurement] = ()) -> Judged:
    """The registry fills in the check's name, here and in `failed`."""
    return Judged([Finding("", Status.PASS, message)], list(measurements))


def failed(message: str, action: Action = Action.RECHECK, measurements: Iterable[Measurement] = ()) -> Judged:
    return Judged([Finding("", Status.FAIL, one_line(message, 300), action)], list(measurements))


def passed_if_above_zero(message: str, rate: Measurement, *others: Measurement) -> Judged:
    """A test that ran to its end and moved nothing has failed."""
    if rate.value == 0:
        return failed(message, measurements=[rate, *others])
    return passed(message, [rate, *others])


def json_documents(text: str) -> list[dict[str, Any]]:
    """Each JSON object that starts a line. Tools print warnings around them, and some print several."""
    documents = []
    position = 0
    while start := _OBJECT_START.search(text, position):
        try:
            document, position = json.JSONDecoder().raw_decode(text, start.start(1))
        except json.JSONDecodeError as error:
            raise Unreadable(f"its JSON is cut off or damaged: {error}") from None
        documents.append(document)
    return documents


def json_in(text: str) -> dict[str, Any]:
    """The last JSON object in some output."""
    documents = json_documents(text)
    if not documents:
        raise Unreadable(f"it is not JSON, and ends: {last_line(text)}")
    return documents[-1]


def first_line_with(pattern: re.Pattern[str], text: str) -> str:
    """The first line that the pattern is found in, or the empty string."""
    match = pattern.search(text)
    if match is None:
        return ""
    start = text.rfind("\n", 0, match.start()) + 1
    return text[start : start + 1000].partition("\n")[0].strip()


def last_line(text: str) -> str:
    """The last line with a word in it, which is where a tool that gave up says why."""
    for line in reversed(text.splitlines()):
        if re.search(r"\w", line):
            return line.strip()[:160]
    return ""
