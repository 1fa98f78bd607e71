"""Wording the facts of an inventory."""

from collections.abc import Iterable


def distinct(values: Iterable[object]) -> str:
    """The values of a node's devices, each once."""
    return ", ".join(sorted({_as_text(value) for value in values if value is not None}))


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else str(value)
