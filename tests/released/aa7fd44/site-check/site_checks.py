from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting


@check("warm-idle", sustained=True)
def warm_idle(node: Snapshot, profile: Profile, *, limit: int = setting(60, "Degrees.")) -> Iterator[Finding]:
    """An idle GPU is cool."""
    for gpu in node.gpus:
        if not gpu.pids and (gpu.temperature or 0) > limit:
            yield fail(gpu, f"is at {gpu.temperature} C while idle, limit {limit}", Action.INSPECT)
