"""Clocks that are held down. A GPU at its power cap is just busy."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, warn
from slurm_gpucheck.vendors.amd import log_lines
from slurm_gpucheck.vendors.amd.checks._logged import explained, logged
from slurm_gpucheck.vendors.amd.gpu_metrics import POWER_CAP, PROCHOT


@check("amd-throttle", about_gpus=True, sustained=True)
def throttle(
    node: Snapshot,
    profile: Profile,
    *,
    warn_percent: float = setting(1.0, "Of the time since the last check. Our choice.", most=100),
    fail_percent: float = setting(50.0, "The same, under PROCHOT. Our choice.", least=1, most=100),
) -> Iterator[Finding]:
    """Neither heat nor the board's PROCHOT signal holds an AMD GPU's clocks down."""
    named = set()
    for gpu in node.gpus:
        for cause, share in gpu.throttled.items():
            if cause == POWER_CAP or share * 100 < warn_percent:
                continue
            named.add(gpu.address)
            text = f"was throttled by {cause} for {share:.0%} of the time"
            if cause == PROCHOT and share * 100 >= fail_percent:
                yield fail(gpu, text, Action.INSPECT)
            else:
                yield warn(gpu, text)
    for event in logged(node, log_lines.THROTTLED):
        if event.address not in named:
            yield from explained(node, event)
