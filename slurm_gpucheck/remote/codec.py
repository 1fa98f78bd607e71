"""Typed values to JSON and back. The type annotations say how to read a value."""

import dataclasses
import importlib
import types
from collections.abc import Mapping, Sequence, Set
from enum import Enum
from functools import cache
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from slurm_gpucheck.config.schema import Section
from slurm_gpucheck.model.errors import ConfigError


class WrongShape(ValueError):
    """The JSON does not fit the type."""


def encode(value: object) -> Any:
    """Records become objects, and other collections become lists. Keys are text, integers or enums."""
    if isinstance(value, Enum):
        return value.value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Section):
        return encode(vars(value))
    kind: Any = type(value)
    if _is_record(kind):
        return {name: encode(getattr(value, name)) for name in _fields(kind)}
    if isinstance(value, Mapping):
        return {str(encode(key)): encode(item) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted(encode(item) for item in value)
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


def decode(kind: Any, data: Any) -> Any:
    """A value of the annotation `kind`. A missing field takes its default; an unknown one is refused."""
    if type(data) is kind:  # most values of a large answer are plain
        return data
    origin, arguments = _parts(kind)
    if kind in (Any, object):
        return data
    if origin in (Union, types.UnionType):
        if type(data) in arguments:
            return data
        return _first_that_fits(arguments, data)
    if origin is Literal:
        _require(data in arguments, kind, data)
        return data
    if kind in (None, types.NoneType):
        _require(data is None, kind, data)
        return None
    if kind in (str, int, float, bool):
        _require(isinstance(data, str if kind is str else (int, float)), kind, data)
        return data
    if issubclass(origin, Enum | Section):
        try:
            return origin(data)
        except (ValueError, ConfigError) as error:
            raise WrongShape(str(error)) from None
    if _is_record(origin):
        return _record(origin, arguments, data)
    if issubclass(origin, Mapping):
        _require(isinstance(data, dict), kind, data)
        key_kind, item_kind = arguments
        return {_key(key_kind, key): decode(item_kind, item) for key, item in data.items()}
    _require(isinstance(data, list), kind, data)
    if origin is tuple and arguments[-1] is not Ellipsis:
        _require(len(data) == len(arguments), kind, data)
        return tuple(map(decode, arguments, data))
    collection = {Sequence: tuple, Set: frozenset}.get(origin, origin)
    return collection(decode(arguments[0], item) for item in data)


def pack(record: object) -> dict[str, Any]:
    """A record with the name of its class."""
    return {"name": f"{type(record).__module__}:{type(record).__name__}", "fields": encode(record)}


def unpack(packed: Mapping[str, Any]) -> Any:
    """It imports the module that is named, so it is only for what this process's own parent has sent."""
    module, _, name = packed["name"].partition(":")
    return decode(getattr(importlib.import_module(module), name), packed["fields"])


@cache
def _parts(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(kind) or kind, get_args(kind)


def _is_record(kind: type) -> bool:
    """A dataclass or a named tuple."""
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


@cache
def _fields(record: Any) -> dict[str, Any]:
    hints = get_type_hints(record)
    if dataclasses.is_dataclass(record):
        return {field.name: hints[field.name] for field in dataclasses.fields(record)}
    return {name: hints[name] for name in record._fields}


def _record(kind: Any, arguments: Sequence[Any], data: Any) -> Any:
    _require(isinstance(data, dict), kind, data)
    fields = _fields(kind)
    if unknown := data.keys() - fields.keys():
        raise WrongShape(f"{kind.__name__} has no field {min(unknown)!r:.60}")
    if arguments:
        variables = dict(zip(getattr(kind, "__parameters__", ()), arguments, strict=False))
        fields = {name: _filled_in(field, variables) for name, field in fields.items()}
    values = {name: decode(fields[name], item) for name, item in data.items()}
    try:
        return kind(**values)
    except TypeError as error:
        raise WrongShape(str(error)) from None


def _filled_in(hint: Any, variables: Mapping[Any, Any]) -> Any:
    """A generic record's field, with the record's own type arguments."""
    if isinstance(hint, TypeVar):
        return variables[hint]
    if get_origin(hint) and getattr(hint, "__parameters__", ()):
        return hint[tuple(variables[variable] for variable in hint.__parameters__)]
    return hint


def _key(kind: Any, text: str) -> Any:
    if not issubclass(kind, int):
        return decode(kind, text)
    _require(text.removeprefix("-").isdecimal(), kind, text)
    return decode(kind, int(text))


def _first_that_fits(kinds: Sequence[Any], data: Any) -> Any:
    if data is None and types.NoneType in kinds:
        return None
    errors = []
    for kind in kinds:
        try:
            return decode(kind, data)
        except WrongShape as error:
            errors.append(error)
    raise errors[0]


def _require(fits: bool, kind: Any, data: Any) -> None:
    if not fits:
        raise WrongShape(f"{data!r:.60} is no {getattr(kind, '__name__', kind)}")
