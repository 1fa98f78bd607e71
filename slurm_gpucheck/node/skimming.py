"""Which GPUs a prolog only skims: those that its job is not given, while the last check found all well.

A hook starts to read the GPUs before it has loaded anything else. So each check leaves it a note of
Slurm's order of the GPUs, and `is_enough` later decides on what has really been read.
"""

from __future__ import annotations

import os

from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import node_state_dir

TYPE_CHECKING = False  # spares the import of typing
if TYPE_CHECKING:
    from slurm_gpucheck.model.snapshot import Job, KernelLog, Snapshot

NOTE = "gpu-order"  # a file of the node's state; empty after a check that found a fault, or could not look
_VERSION = "1"


def note_for(node: Snapshot) -> str:
    """The format's version, the boot, and the GPUs' addresses in Slurm's order."""
    if node.slurm_order is None or not node.slurm_order.certain:
        return ""
    return " ".join((_VERSION, node.boot_id or "-", *node.slurm_order.addresses))


def addresses_to_skim() -> set[str]:
    """None of them, unless it is known which GPUs are the job's."""
    words = (sysfs.text(f"{node_state_dir()}/{NOTE}") or "").split()
    order = words[2:]
    indices = [int(index) for index in os.environ.get("SLURM_JOB_GPUS", "").split(",") if index.isdecimal()]
    if words[:1] != [_VERSION] or not indices or max(indices) >= len(order):
        return set()
    return set(order) - {order[index] for index in indices}


def is_enough(node: Snapshot, job: Job | None, note: str, news: KernelLog) -> bool:
    """Whether this reading will do. If not, all GPUs are read again in full."""
    skimmed = [gpu for gpu in node.gpus if gpu.skimmed]
    if not skimmed or node.driver.hung_call or node.driver.problem:  # a second reading would end the same way
        return True
    is_note_true = note != "" and note == note_for(node)
    is_own_skimmed = job is None or any(gpu.skimmed for gpu in node.gpus_of(job.gpus))
    is_log_quiet = not (news.events or news.lost or news.problem)
    shows_trouble = any(gpu.errors or gpu.ecc_uncorrected or gpu.recovery_action for gpu in skimmed)
    return is_note_true and is_log_quiet and not is_own_skimmed and not shows_trouble
