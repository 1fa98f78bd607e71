"""The spare rows, channels and SRAM of Ampere and later GPUs."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, skip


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
    if unread := [gpu.label for gpu in node.gpus if gpu.mig_mode and gpu.remap_failed is None]:
        yield skip(None, f"remapped rows cannot be read while MIG instances exist: {', '.join(unread)}")


@check("repair", own_gpu=True)
def repair(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No memory channel or TPC waits for a repair, or is beyond one."""
    for gpu in node.gpus:
        if gpu.unrepairable:
            yield fail(gpu, "has unrepairable memory", Action.RMA)
        elif gpu.repair_pending:
            yield fail(gpu, "channel or TPC repair pending", Action.RESET)
