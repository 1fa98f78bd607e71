"""Snapshots as JSON, for `check --save` and `--replay` and as evidence."""

import typing
from collections.abc import Mapping
from enum import Enum
from typing import Any

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.snapshot import Snapshot

VERSION = 1


def to_json(snapshot: Snapshot) -> dict[str, Any]:
    return {"version": VERSION, "snapshot": _plain(snapshot)}


def from_json(data: Any) -> Snapshot:
    """Fields that the file lacks take their defaults; those that this release lacks are ignored."""
    if not isinstance(data, Mapping) or "snapshot" not in data:
        raise GpucheckError("not a saved snapshot")
    if data.get("version") != VERSION:
        raise GpucheckError(f"snapshot format {data.get('version')!r:.20}; this release reads {VERSION}")
    try:
        return typing.cast(Snapshot, _typed(Snapshot, data["snapshot"]))
    except (TypeError, ValueError, AttributeError) as error:
        raise GpucheckError(f"a damaged snapshot: {error}") from None


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.value if isinstance(value, Enum) else value


def _typed(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if type(None) in arguments:
        return None if value is None else _typed(arguments[0], value)
    if origin is tuple:
        return tuple(_typed(arguments[0], item) for item in value)
    if origin is dict:
        return {key: _typed(arguments[1], item) for key, item in value.items()}
    if hasattr(kind, "_fields"):
        hints = kind.__annotations__
        return kind(**{name: _typed(hints[name], item) for name, item in value.items() if name in hints})
    return kind(value)
