"""Forgiving the faults that a node remembers until it is repaired: kernel events, counter rises and more."""

from typing import NamedTuple

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.snapshot import RAS_COUNTERS
from slurm_gpucheck.node import state, wrong_results
from slurm_gpucheck.node.log_tracking import is_cured_by_reset
from slurm_gpucheck.node.state_format import NodeState
from slurm_gpucheck.probes import host, kmsg

_GPU_COUNTERS = ("ecc_corrected", "pcie_replays", "nvlink_")


class Mark(NamedTuple):
    """A place in the kernel's log."""

    boot_id: str
    sequence: int


def mark() -> Mark:
    """Where the kernel's log stands now. Take it just before a GPU reset."""
    return Mark(host.boot_id(), kmsg.last_sequence())


def clear(up_to: Mark | None = None) -> None:
    """Forgives latched faults. Raises GpucheckError if that cannot be saved.

    With a mark, this follows a GPU reset. It forgives only faults of the GPUs, and what the kernel logged
    after the mark still counts. With none, it is a person's release: all is forgiven, and the hardware is
    accepted as it now is.
    """
    with state.locked() as stored:
        if up_to is None:
            _forgive_all(stored.state)
            wrong_results.forget()
        elif up_to.boot_id == stored.state.boot_id:
            _forgive_gpus(stored.state, up_to.sequence)
        stored.save()
    if not stored.is_saved:
        raise GpucheckError(stored.problem or stored.notice)


def _forgive_all(memory: NodeState) -> None:
    """The counters' next readings become their new zero."""
    memory.cursor = memory.forgiven_to = kmsg.last_sequence()
    memory.events, memory.counters, memory.rises, memory.streaks = [], {}, {}, {}
    memory.repaired, memory.was_damaged = True, False
    memory.profile, memory.last_healthy = "", None
    memory.drives, memory.bmc_faults, memory.slow_faults = [], [], []
    memory.media_errors, memory.links_seen_up = {}, []


def _forgive_gpus(memory: NodeState, sequence: int) -> None:
    memory.reset_at = sequence
    memory.events = [event for event in memory.events if not is_cured_by_reset(event, memory)]
    for key in list(memory.counters):
        if key.partition("/")[2].startswith(_GPU_COUNTERS):
            del memory.counters[key]
            memory.rises.pop(key, None)
    # These totals outlast a reset, so their last readings stay as their new zero.
    memory.rises = {key: rises for key, rises in memory.rises.items() if f"/{RAS_COUNTERS}" not in key}
    memory.streaks = {}
