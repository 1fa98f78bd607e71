"""The two messages of a step: the plan that all its nodes read, and each node's reply.

Every version keeps a plan's keys `protocol` and `seconds` and a reply's `protocol` and `problem`, so that
two versions can tell which is the older. Version 1 had no key `protocol`.
"""

import importlib
import json
from collections.abc import Mapping
from typing import Any, get_type_hints

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote import codec
from slurm_gpucheck.remote.task import Answer, R, Task, Upgrade

VERSION = 3  # raise it in each release that changes a task's fields, result or meaning
_PACKAGE = "slurm_gpucheck."
_SAME_RELEASE = "install the same release of gpucheck on this node and on the host that tests it"


def plan(tasks: Mapping[str, Task[object]], seconds: float) -> str:
    """One line. Every node reads all of it, so a task that many nodes share is listed once."""
    distinct = {id(task): task for task in tasks.values()}
    places = {key: place for place, key in enumerate(distinct)}
    message = {
        "protocol": VERSION,
        "seconds": seconds,
        "tasks": [codec.pack(task) for task in distinct.values()],
        "nodes": {node: places[id(task)] for node, task in tasks.items()},
    }
    return json.dumps(message) + "\n"


def refusal(plan: Mapping[str, Any]) -> dict[str, Any] | None:
    """The reply to a plan of another version."""
    if "protocol" not in plan:
        return {"problem": Upgrade.CONTROLLER.message}  # version 1 fails on a key that it does not know
    if plan["protocol"] != VERSION:
        return problem_reply(f"this node speaks version {VERSION} of the task protocol")
    return None


def task_for(node: str, plan: Mapping[str, Any]) -> Task[object]:
    """Only a Task of this package is ever built."""
    if node not in plan["nodes"]:
        raise GpucheckError(f"the step has no task for a node named {node}")
    entry = plan["tasks"][plan["nodes"][node]]
    module, _, name = entry["name"].partition(":")
    kind = None
    if module.startswith(_PACKAGE):
        try:
            kind = getattr(importlib.import_module(module), name, None)
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith(_PACKAGE):
                raise
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        raise GpucheckError(f"there is no task {entry['name']!r:.80}: {_SAME_RELEASE}")
    try:
        task: Task[object] = codec.decode(kind, entry["fields"])
    except codec.WrongShape as error:
        raise GpucheckError(f"the task cannot be read ({error}): {_SAME_RELEASE}") from None
    return task


def value_reply(value: object) -> dict[str, Any]:
    return {"protocol": VERSION, "value": codec.encode(value)}


def problem_reply(problem: str, by_partner: bool = False) -> dict[str, Any]:
    return {"protocol": VERSION, "problem": problem, "by_partner": by_partner}


def answer(task: Task[R], reply: Mapping[str, Any]) -> Answer[R]:
    version = reply.get("protocol", 1)
    if version != VERSION:
        older = Upgrade.NODE if version < VERSION else Upgrade.CONTROLLER
        return Answer(problem=older.message, upgrade=older)
    if "value" not in reply:
        problem = reply.get("problem") or "it failed, and did not say why"
        return Answer(problem=problem, by_partner=bool(reply.get("by_partner")))
    try:
        return Answer(codec.decode(get_type_hints(type(task).run)["return"], reply["value"]))
    except codec.WrongShape as error:
        return Answer(problem=f"its answer cannot be read ({error}): {_SAME_RELEASE}")
