"""The findings of Xids 144 to 150."""

from collections.abc import Iterator, Mapping, Sequence

from slurm_gpucheck.checks import Finding, Snapshot
from slurm_gpucheck.checks.kernel_log import judged
from slurm_gpucheck.model.gpu_states import Recovery
from slurm_gpucheck.model.snapshot import KernelEvent
from slurm_gpucheck.vendors.nvidia import nvlink5_xids, xid_table
from slurm_gpucheck.vendors.nvidia.log_lines import NVLINK5_ERRORS, RECOVERY_CHANGED


def judge(node: Snapshot, logged: Sequence[KernelEvent], overrides: Mapping[int, str]) -> Iterator[Finding]:
    """Far-end errors come first, so that one gives the drain reason: the others may be their echoes."""
    own = [event for event in logged if event.code in NVLINK5_ERRORS]
    for event in sorted(own, key=lambda event: _far_end(event) is None):
        verdict, meaning = xid_table.look_up("xid", event.code, event.variant)
        details = nvlink5_xids.decode(event.line) or event.variant
        text = f"Xid {event.code} {meaning}: {details}" if details else f"Xid {event.code} {meaning}"
        for finding in judged(node, event, text, overrides.get(event.code, verdict)):
            yield finding._replace(far_end=_far_end(event))


def without_the_cured(node: Snapshot, logged: Sequence[KernelEvent]) -> list[KernelEvent]:
    """A link that a switch took down comes up again only after a reset, so that shows someone made one.

    The reset has then cured the GPU's NVLink errors up to the last time that the link was seen down.
    """
    cured_up_to: dict[str, float] = {}
    for event in logged:
        gpu = node.gpu_at(event.address)
        if not (gpu and all(gpu.nvlinks) and gpu.recovery_action is Recovery.NONE and not gpu.fabric_faults):
            continue
        for link in _far_end(event) or ():
            if link < len(gpu.nvlinks_last_down) and gpu.nvlinks_last_down[link] >= event.last:
                cured_up_to[gpu.address] = max(gpu.nvlinks_last_down)

    def is_cured(event: KernelEvent) -> bool:
        asks_for_a_reset = event.code == RECOVERY_CHANGED and "reboot" not in event.variant
        is_of_the_link = event.code in NVLINK5_ERRORS or asks_for_a_reset
        return is_of_the_link and event.last <= cured_up_to.get(event.address, -1)

    return [event for event in logged if not is_cured(event)]


def _far_end(event: KernelEvent) -> tuple[int, ...] | None:
    """As in a Finding."""
    kind, _, link = event.variant.partition(":")
    if kind != nvlink5_xids.FAR_END:
        return None
    return (int(link),) if link.isdecimal() else ()
