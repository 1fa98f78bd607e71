"""Heat and power. A GPU at its software power cap is just busy."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, warn
from slurm_gpucheck.checks.odd_one_out import behind_peers

HARDWARE_SLOWDOWN, SOFTWARE_THERMAL, HARDWARE_THERMAL, POWER_BRAKE = 0x8, 0x20, 0x40, 0x80


@check("temperature", sustained=True)
def temperature(
    node: Snapshot,
    profile: Profile,
    *,
    warn_margin: int = setting(3, "Degrees left before the card's own limit. Our choice."),
) -> Iterator[Finding]:
    """The GPU and its memory are below the card's own limits."""
    for gpu in node.gpus:
        sensors = (
            ("is", gpu.temperature, gpu.slowdown_temperature),
            ("memory is", gpu.memory_temperature, gpu.memory_temperature_limit),
        )
        margins = [(limit - now, f"{what} at {now} C, limit {limit}") for what, now, limit in sensors
                   if now and limit]  # fmt: skip
        if gpu.margin is not None:  # 0 is the highest working temperature, not yet too hot
            margins.append((gpu.margin + 1, f"has a thermal margin of {gpu.margin} C"))
        left, text = min(margins, default=(warn_margin + 1, ""))
        if left <= 0:
            yield fail(gpu, text, Action.INSPECT)
        elif left <= warn_margin:
            yield warn(gpu, text)


@check("slowdown", sustained=True)
def slowdown(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The hardware does not hold the clocks down. It may for a moment, as clocks change."""
    for gpu in node.gpus:
        reasons = gpu.clock_reasons or 0
        if reasons & HARDWARE_THERMAL:
            yield fail(gpu, "hardware thermal slowdown", Action.INSPECT)
        elif reasons & HARDWARE_SLOWDOWN and not reasons & POWER_BRAKE:
            yield fail(gpu, "hardware slowdown", Action.INSPECT)
        elif reasons & SOFTWARE_THERMAL:
            yield warn(gpu, "software thermal slowdown")


@check("power-brake", sustained=True)
def power_brake(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The power supply does not brake the GPU."""
    for gpu in node.gpus:
        if (gpu.clock_reasons or 0) & POWER_BRAKE:
            yield fail(gpu, "power brake is on", Action.INSPECT)


@check("power-limit", settles=True)
def power_limit(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The power limit is the profile's; with no profile, that of the node's other GPUs."""
    wanted = profile.power_limit_watts
    for gpu in node.gpus:
        if gpu.power_limit and gpu.power_limit < wanted:
            yield fail(gpu, f"power limit {gpu.power_limit:g} W, expected {wanted:g}", Action.CONFIG)
    for gpu, own, best in () if wanted else behind_peers(node.gpus, lambda gpu: gpu.power_limit):
        yield warn(gpu, f"power limit {own:g} W, its peers have {best:g}", Action.CONFIG)
