"""GPU memory: errors, and the pages that are retired for them."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, warn
from slurm_gpucheck.checks.rates import HOUR, rising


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
        count = node.increase(gpu.address, "ecc_corrected", HOUR)
        yield from rising(
            gpu, "corrected ECC errors", count, HOUR, warn_per_hour, fail_per_hour, Action.RESET
        )


@check("retired-pages", own_gpu=True)
def retired_pages(
    node: Snapshot,
    profile: Profile,
    *,
    warn_pages: int = setting(15, "DCGM's soft limit."),
    max_pages: int = setting(63, "DCGM's limit."),
) -> Iterator[Finding]:
    """Few pages are retired, and none waits for the next reset. Later GPUs remap rows instead."""
    for gpu in node.gpus:
        if gpu.retired_pages_limit is not None:  # its vendor's own check judges by that
            continue
        count = f"{gpu.retired_pages} retired pages, limit {max_pages}"
        if gpu.retired_pages and gpu.retired_pages >= max_pages:
            yield fail(gpu, count, Action.RMA)
        elif gpu.retirement_pending:
            yield fail(gpu, "page retirement pending", Action.RESET)
        elif gpu.retired_pages and gpu.retired_pages > warn_pages:
            yield warn(gpu, count)
