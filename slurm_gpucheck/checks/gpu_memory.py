"""GPU memory: errors, and the spare rows and pages that repair them."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, warn
from slurm_gpucheck.checks.rates import rising


@check("ecc", own_gpu=True)
def ecc(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No uncorrectable error since the driver was loaded. Lifetime counts are of repaired faults."""
    for gpu in node.gpus:
        if gpu.ecc_uncorrected:
            yield fail(gpu, f"uncorrectable ECC errors: {gpu.ecc_uncorrected}, expected 0", Action.RESET)


@check("ecc-rate", own_gpu=True)
def ecc_rate(
    node: Snapshot,
    profile: Profile,
    *,
    warn_per_hour: int = setting(100, "Our choice: a healthy card has a few in its life."),
    fail_per_hour: int = setting(1_000_000, "Our choice; Azure's checks allow 20 million in all."),
) -> Iterator[Finding]:
    """Corrected errors do not pour in."""
    for gpu in node.gpus:
        count = node.increase(gpu.address, "ecc_corrected", 3600)
        yield from rising(
            gpu, "corrected ECC errors", count, 3600, warn_per_hour, fail_per_hour, Action.RESET
        )


@check("sram", own_gpu=True)
def sram(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """SRAM errors are under the threshold of NVIDIA's field diagnostic."""
    for gpu in node.gpus:
        if gpu.sram_exceeded:
            yield fail(gpu, "SRAM error threshold exceeded", Action.RMA)


@check("row-remap", own_gpu=True)
def row_remap(
    node: Snapshot, profile: Profile, *, max_rows: int = setting(512, "Uncorrectable remaps; DCGM's limit.")
) -> Iterator[Finding]:
    """A failed remap leaves bad memory in use; a pending one applies at the next reset."""
    for gpu in node.gpus:
        if gpu.remap_failed:
            yield fail(gpu, "row remap failed", Action.RMA)
        elif gpu.rows_uncorrected and gpu.rows_uncorrected >= max_rows:
            yield fail(gpu, f"{gpu.rows_uncorrected} rows remapped, limit {max_rows}", Action.RMA)
        elif gpu.remap_pending:
            yield fail(gpu, "row remap pending", Action.RESET)


@check("retired-pages", own_gpu=True)
def retired_pages(
    node: Snapshot,
    profile: Profile,
    *,
    warn_pages: int = setting(15, "DCGM's soft limit."),
    max_pages: int = setting(63, "DCGM's limit."),
) -> Iterator[Finding]:
    """Before Ampere, bad pages are retired instead; a pending one applies at the next reset."""
    for gpu in node.gpus:
        count = f"{gpu.retired_pages} retired pages, limit {max_pages}"
        if gpu.retired_pages and gpu.retired_pages >= max_pages:
            yield fail(gpu, count, Action.RMA)
        elif gpu.retirement_pending:
            yield fail(gpu, "page retirement pending", Action.RESET)
        elif gpu.retired_pages and gpu.retired_pages > warn_pages:
            yield warn(gpu, count)


@check("repair", own_gpu=True)
def repair(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No memory channel or TPC waits for a repair, or is beyond one."""
    for gpu in node.gpus:
        if gpu.unrepairable:
            yield fail(gpu, "has unrepairable memory", Action.RMA)
        elif gpu.repair_pending:
            yield fail(gpu, "channel or TPC repair pending", Action.RESET)
