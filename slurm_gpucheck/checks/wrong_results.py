"""Wrong results that a deep check has found earlier."""

import time
from collections.abc import Iterator

from slurm_gpucheck.checks import Finding, Profile, Snapshot, check
from slurm_gpucheck.model.results import WRONG_RESULT, Status
from slurm_gpucheck.model.snapshot import WrongResult


@check(WRONG_RESULT, own_gpu=True)
def wrong_result(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No deep check has found a wrong result on this node's cards since a person last released it."""
    for result in node.wrong_results:
        if _was_swapped(result, node):
            continue
        day = time.strftime(" on %Y-%m-%d", time.localtime(result.time)) if result.time else ""
        text = f"gave a wrong result{day}, which only a release clears: {result.message}"
        yield Finding("", Status.FAIL, text, result.action, result.device or None, wrong_result=True)


def _was_swapped(result: WrongResult, node: Snapshot) -> bool:
    """A dead or hidden card tells nothing, so only another card in its slot proves a swap."""
    in_its_slot = node.gpu_at(result.device)
    if not (result.uuid and in_its_slot and in_its_slot.uuid):
        return False
    return all(gpu.uuid != result.uuid for gpu in node.gpus)
