"""The shape of every task and answer as it travels. Run as a module, it prints a release's tasks.json."""

import dataclasses
import importlib
import json
import types
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import slurm_gpucheck
from slurm_gpucheck.config.schema import Section
from slurm_gpucheck.remote import protocol
from slurm_gpucheck.remote.task import Task

PACKAGE = Path(slurm_gpucheck.__file__).parent


def current():
    tasks = {f"{task.__module__}:{task.__name__}": shape_of_task(task) for task in _all_tasks()}
    return {"protocol": protocol.VERSION, "tasks": dict(sorted(tasks.items()))}


def shape_of_task(task):
    return {"fields": _shape(task, {}), "answer": _shape(get_type_hints(task.run)["return"], {})}


def _all_tasks():
    """Only modules that name a Task are imported, as some others need a GPU."""
    for path in PACKAGE.rglob("*.py"):
        if "Task" in path.read_text():
            parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
            importlib.import_module(".".join(parts).removesuffix(".__init__"))
    return [task for task in _descendants(Task) if task.__module__.startswith(f"{PACKAGE.name}.")]


def _descendants(kind):
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def _shape(hint, variables):
    """It has no class's name, as none travels. `variables` has the shapes of a generic record's arguments."""
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if isinstance(hint, TypeVar):
        return variables[hint]
    if origin is Literal:
        return {"one of": sorted(arguments)}
    inner = [_shape(argument, variables) for argument in arguments if argument is not Ellipsis]
    if origin in (Union, types.UnionType):
        return {"either": inner}
    if not isinstance(origin, type):
        return str(hint).removeprefix("typing.")
    if issubclass(origin, Enum):
        return {"one of": sorted(member.value for member in origin)}
    if issubclass(origin, Section):
        return {key: _shape(type(setting.default), {}) for key, setting in origin.declared().items()}
    if dataclasses.is_dataclass(origin) or hasattr(origin, "_fields"):
        return _shape_of_record(origin, inner)
    if issubclass(origin, Mapping):
        return {"mapping": inner}
    return inner or origin.__name__


def _shape_of_record(record, arguments):
    if dataclasses.is_dataclass(record):
        names = [field.name for field in dataclasses.fields(record)]
    else:
        names = record._fields
    hints = get_type_hints(record)
    variables = dict(zip(getattr(record, "__parameters__", ()), arguments, strict=False))
    return {name: _shape(hints[name], variables) for name in names}


if __name__ == "__main__":
    print(json.dumps(current()))
