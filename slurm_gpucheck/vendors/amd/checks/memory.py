"""Errors in the GPU's memories and links, and the pages that are retired for them."""

import re
from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, warn
from slurm_gpucheck.checks.rates import HOUR, rising
from slurm_gpucheck.model.snapshot import Gpu, KernelEvent
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.vendors.amd import log_lines, ras
from slurm_gpucheck.vendors.amd.checks._logged import explained, logged

_EVER = float("inf")
_HIVE_EVENTS = {
    ras.FATAL: ("fatal hardware errors", Action.REBOOT, log_lines.FATAL),
    ras.POISON_USED: ("reads of poisoned data", Action.RESET, log_lines.POISON_USED),
}
_FIRST_DRIVER_WITH_TRUE_FLAGS = (6, 12)


@check("amd-ras", own_gpu=True)
def errors(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No block of an AMD GPU has had an uncorrectable error since its last repair, counted or logged."""
    events = logged(node, log_lines.UNCORRECTED, log_lines.UNCORRECTED_TOTAL)
    found = set()
    for gpu in node.gpus:
        for block in ras.blocks_with(ras.UNCORRECTED, gpu.counters):
            count = round(node.increase(gpu.address, ras.counter(block, ras.UNCORRECTED), _EVER))
            if count and block not in _HIVE_EVENTS:
                found.add((gpu.address, block))
                lines = [event for event in events if (event.address, event.variant) == (gpu.address, block)]
                yield _uncorrected(gpu, block, count, lines)
    for event in events:
        if (event.address, event.variant) not in found and not _repeats_a_count(node, event):
            found.add((event.address, event.variant))
            yield from explained(node, event)
    for event in logged(node, log_lines.POISON_USED):
        yield from explained(node, event._replace(times=1))  # each error has several lines
    yield from _events_of_the_hive(node)
    yield from _deferred(node)


def _uncorrected(gpu: Gpu, block: str, count: int, lines: list[KernelEvent]) -> Finding:
    """The driver's total outlasts a reset, so it shows whether the block has failed before."""
    text = f"had {counted(count, 'uncorrectable error')} in block {block}"
    finding = fail(gpu, text, Action.RESET)
    if gpu.counters[ras.counter(block, ras.UNCORRECTED)] > count:
        finding = fail(gpu, f"{text}, again after a repair", Action.RMA)
    return finding._replace(evidence=tuple(event.line for event in lines))


def _repeats_a_count(node: Snapshot, event: KernelEvent) -> bool:
    """A logged total adds nothing to a counter that has reached it, or that cannot be read just now."""
    gpu = node.gpu_at(event.address)
    if gpu is None or event.kind != log_lines.UNCORRECTED_TOTAL:
        return False
    return bool(gpu.errors) or event.code <= gpu.counters.get(ras.counter(event.variant, ras.UNCORRECTED), 0)


def _events_of_the_hive(node: Snapshot) -> Iterator[Finding]:
    """All GPUs of a hive show the same counts of these. Only the kernel's log can name one."""
    for name, (what, action, kind) in _HIVE_EVENTS.items():
        counts = [node.increase(gpu.address, ras.counter(name, ras.UNCORRECTED), _EVER) for gpu in node.gpus]
        risen = [gpu for gpu, count in zip(node.gpus, counts, strict=True) if count]
        if risen and not logged(node, kind):
            text = f"counted {what}: {max(counts):.0f}"
            yield fail(risen[0], text, action) if len(risen) == 1 else fail(None, f"the GPUs {text}", action)


def _deferred(node: Snapshot) -> Iterator[Finding]:
    """The driver retires the page, so these only warn."""
    warnings: list[Finding] = []
    for gpu in node.gpus:
        for block in ras.blocks_with(ras.DEFERRED, gpu.counters):
            count = node.increase(gpu.address, ras.counter(block, ras.DEFERRED), HOUR)
            if block != ras.POISON_MADE:
                warnings += rising(gpu, f"deferred errors in block {block}", count, HOUR, 1)
    for event in logged(node, log_lines.POISON_MADE):
        if all(warning.device != event.address for warning in warnings):
            warnings += explained(node, event._replace(times=1))
    yield from warnings
    if not warnings and not logged(node, log_lines.POISON_MADE):
        counter = ras.counter(ras.POISON_MADE, ras.DEFERRED)
        most = max((node.increase(gpu.address, counter, HOUR) for gpu in node.gpus), default=0)
        yield from rising(None, "the GPUs found bad data that no job has read", most, HOUR, 1)


@check("amd-bad-pages", own_gpu=True)
def bad_pages(
    node: Snapshot,
    profile: Profile,
    *,
    warn_pages: int = setting(128, "The threshold of AMD's newer drivers.", least=1),
) -> Iterator[Finding]:
    """An AMD GPU's bad pages are all out of use, and fewer than the driver's threshold."""
    for event in logged(node, log_lines.WORN, log_lines.NEARLY_WORN):
        yield from explained(node, event._replace(times=1))
    for gpu in node.gpus:
        pages, limit = gpu.retired_pages or 0, gpu.retired_pages_limit
        if limit is None:
            continue
        if pages >= limit:
            yield fail(gpu, f"has {pages:,} bad pages, limit {limit:,}", Action.RMA)
        elif gpu.unretired_pages:
            verdict = warn if _may_be_misreported(node, gpu) else fail
            text = f"could not retire {counted(gpu.unretired_pages, 'bad page')}"
            yield verdict(gpu, text, Action.INSPECT)
        elif gpu.retirement_pending:
            yield fail(gpu, "page retirement pending", Action.RESET)
        elif pages >= min(warn_pages, 0.9 * limit):
            yield warn(gpu, f"has {pages:,} bad pages, limit {limit:,}")


def _may_be_misreported(node: Snapshot, gpu: Gpu) -> bool:
    """Older drivers look a page up at the wrong address, and so flag every one as failed."""
    version = tuple(map(int, re.findall(r"\d+", node.driver.version or "")[:2]))
    return version < _FIRST_DRIVER_WITH_TRUE_FLAGS and gpu.unretired_pages == gpu.retired_pages
