"""Findings from the driver's messages, for the checks in this folder."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Finding, Snapshot
from slurm_gpucheck.checks.kernel_log import judged
from slurm_gpucheck.model.snapshot import KernelEvent
from slurm_gpucheck.vendors.amd import log_lines


def logged(node: Snapshot, *kinds: str) -> list[KernelEvent]:
    """In the order of `kinds`. On a node with no Instinct, a line with no address is about its graphics."""
    has_gpus = bool(node.gpus or node.gpus_on_bus)
    events = [event for kind in kinds for event in node.kernel.events if event.kind == kind]
    return [event for event in events if event.address or has_gpus]


def explained(node: Snapshot, event: KernelEvent, verdict: str = "") -> Iterator[Finding]:
    """By the event's own verdict, unless another is given."""
    if meaning := log_lines.explain(event):
        text = meaning.text if event.address else f"a GPU {meaning.text}"
        yield from judged(node, event, text, verdict or meaning.verdict)
