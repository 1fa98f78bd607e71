"""Our notes in a node's Extra field, which Slurm keeps through a resume and its own rewrites.

They are keys of a flat JSON object, as Slurm's `extra_constraints` requires. Other keys are kept, and a
field that holds anything but a JSON object is left alone.
"""

import json
from functools import lru_cache
from typing import Any

from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.slurm.model import Node

REASON = "gpucheck_reason"  # a copy of our drain reason, for when Slurm overwrites it
JOURNAL = "gpucheck_journal"  # the node's journal has entries that the history lacks
BLIND = "gpucheck_blind"  # what keeps the node's hooks from looking


def is_usable(node: Node) -> bool:
    return _object_in(node.extra) is not None


def note(node: Node, key: str) -> str:
    if key not in node.extra:  # spares most nodes the parsing
        return ""
    return _note_in(node.extra, key)


@lru_cache(maxsize=16_384)  # each pass of the sweeper asks about every drained node, several times
def _note_in(field: str, key: str) -> str:
    return str((_object_in(field) or {}).get(key, ""))


def saved_reason(node: Node) -> Reason | None:
    return Reason.parse(note(node, REASON))


def with_note(node: Node, key: str, value: str) -> str | None:
    """The field with that note set, or removed if it is empty. None if there is nothing to write."""
    notes = _object_in(node.extra)
    if notes is None or notes.get(key, "") == value:
        return None
    notes.pop(key, None)
    if value:
        notes[key] = value
    return json.dumps(notes, ensure_ascii=False) if notes else ""


def _object_in(field: str) -> dict[str, Any] | None:
    try:
        content = json.loads(field or "{}")
    except (ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) else None
