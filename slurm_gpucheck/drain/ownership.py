"""Whose drain is it: ours, a person's, or ours under something that Slurm itself has done?"""

from slurm_gpucheck.drain import extra
from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.slurm.model import Node

UNKILLABLE_JOB = "Kill task failed"
# Slurm writes these over any reason: slurmstepd the first three, slurmctld the others.
_OVERWRITES_A_DRAIN = (
    UNKILLABLE_JOB,
    "SlurmdSpoolDir is full",
    "switch_g_job_postfini failed",
    "ResumeTimeout reached",
    "gres/",
    "Could not unpack gres data",
    "Low socket*core*thread count",
    "Low CPUs",
    "Low RealMemory",
    "Low TmpDisk",
    "CoreSpec differ",
    "Reported active features",
    "RestrictedCoresPerGPU",
)
# It writes these only on a node that is not drained, as ours are for a moment when a test starts.
_ONLY_IN_SERVICE = (
    "Prolog error",
    "Epilog error",
    "Prolog/Epilog failure",
    "Not responding",
    "Node unexpectedly rebooted",
    "batch job complete failure",
    "Duplicate jobid",
)
_SLURMS_USERS = ("root", "slurm")
_REBOOTED_INTO_DOWN = " : reboot complete"  # a person asked for that, with `reboot nextstate=down`


def our_claim(node: Node, remembered: Reason | None = None) -> Reason | None:
    """The reason for which the node is out on our account, or None if it is not.

    Where Slurm has overwritten ours or dropped the drain, that is the copy in the node's Extra field, or
    else `remembered`, the reason of its open incident.
    """
    if not node.out_of_service:
        return None
    shown = Reason.parse(node.reason)
    if shown is None:
        return (extra.saved_reason(node) or remembered) if is_overwritten_by_slurm(node) else None
    if "down" in node.states and node.reason.endswith(_REBOOTED_INTO_DOWN):
        return None
    if "drain" in node.states:
        return shown
    # A slow boot leaves it DOWN with no drain. But some releases also keep a reason after a resume.
    was_ours = extra.saved_reason(node) or remembered
    return shown if was_ours and "down" in node.states else None


def is_overwritten_by_slurm(node: Node) -> bool:
    if "drain" in node.states and not node.reason:  # 22.05 wipes it at a power-up; a person must give one
        return True
    return node.reason.startswith(_OVERWRITES_A_DRAIN) and _could_be_from_slurm(node)


def is_taken_out_by_slurm(node: Node) -> bool:
    """For a node that we had undrained: whether Slurm, and no person, has taken it out again."""
    return node.reason.startswith(_OVERWRITES_A_DRAIN + _ONLY_IN_SERVICE) and _could_be_from_slurm(node)


def _could_be_from_slurm(node: Node) -> bool:
    """SlurmUser can have any name, so a state that only Slurm sets counts too."""
    user = node.reason_user.partition("(")[0]
    by_state = not node.states.isdisjoint(("invalid_reg", "not_responding", "no_respond"))
    return by_state or user in _SLURMS_USERS or user.startswith("slurm")


def shows(node: Node, reason: Reason) -> bool:
    """Whether the node is drained for that very reason."""
    shown = our_claim(node) if node.our_reason else None
    return shown is not None and shown.says_the_same_as(reason)
