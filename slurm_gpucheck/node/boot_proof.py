"""`[gate] prove_boots`: a node works only in a boot in which it has passed the sweeper's suite."""

from collections.abc import Iterator
from contextlib import suppress

from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.node import state
from slurm_gpucheck.system import sysfs

CHECK = "unproven"
_FILE = "proven"  # of the node's state: the boot of its last pass
_NEW_FOR_SECONDS = 3600.0


def record(boot_id: str) -> None:
    state.write_text(_FILE, boot_id)


def missing(node: Snapshot) -> Iterator[Finding]:
    """A node that was long in service when the setting was switched on counts as proven."""
    proven = sysfs.text(state.current_path_of(_FILE))
    if proven is None and node.uptime > _NEW_FOR_SECONDS:
        with suppress(OSError):
            record(node.boot_id)
    elif proven != node.boot_id:
        yield Finding(CHECK, Status.FAIL, "not tested since it booted", Action.RECHECK)
