"""Forgiving the faults that a node remembers until it is repaired: kernel events and counter rises."""

from typing import NamedTuple

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.node import state
from slurm_gpucheck.probes import host, kmsg


class Mark(NamedTuple):
    """A place in the kernel's log."""

    boot_id: str
    sequence: int


def mark() -> Mark:
    """Where the kernel's log stands now. Take it just before a GPU reset."""
    return Mark(host.boot_id(), kmsg.last_sequence())


def clear(up_to: Mark | None = None) -> None:
    """Forgives latched faults. Raises GpucheckError if that cannot be saved.

    With a mark, this follows a GPU reset: what the kernel logged after the mark still counts.
    With none, it is a person's release: all is forgiven, and the hardware is accepted as it now is.
    """
    with state.locked() as stored:
        memory = stored.state
        if up_to is None:
            memory.forgive(kmsg.last_sequence())
            memory.profile = ""
        elif up_to.boot_id == memory.boot_id:
            memory.forgive(up_to.sequence)
        stored.save()
        stored.save("repaired.json")
    if stored.problem:
        raise GpucheckError(stored.problem)
