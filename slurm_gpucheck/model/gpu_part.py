"""A part of a GPU that programs see as a GPU of its own: a MIG instance, or an AMD partition."""

from typing import NamedTuple


class Part(NamedTuple):
    name: str  # what chooses it in a program's environment, in place of its GPU's UUID
    label: str  # for messages; it follows its GPU's label
    kind: str  # parts of one kind, of like GPUs, compute alike
    is_chosen: bool = False  # the environment names it
    pids: tuple[int, ...] | None = ()  # None if the driver does not tell
    shares_memory: bool = False  # with another part, which a test of all free memory would starve
