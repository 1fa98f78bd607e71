"""Heat and power. A GPU at its software power cap is just busy."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, warn
from slurm_gpucheck.checks.odd_one_out import behind_peers
from slurm_gpucheck.model.gpu_states import ClockReason
from slurm_gpucheck.model.snapshot import Gpu

_WARM = 65  # degrees; no GPU's limit is within reach below this
_BELIEVABLE = range(40, 150)  # for a limit, or a temperature that reaches one


@check("temperature", about_gpus=True, sustained=True)
def temperature(
    node: Snapshot,
    profile: Profile,
    *,
    warn_margin: int = setting(3, "Degrees left before the card's own limit. Our choice."),
) -> Iterator[Finding]:
    """The GPU and its memory are below the card's own limits. A margin counts only on a warm GPU."""
    for gpu in node.gpus:
        degrees_left, text = min(_margins(gpu), default=(warn_margin + 1, ""))
        if degrees_left <= 0:
            yield fail(gpu, text, Action.INSPECT)
        elif degrees_left <= warn_margin:
            yield warn(gpu, text)


def _margins(gpu: Gpu) -> Iterator[tuple[int, str]]:
    sensors = {
        "is": (gpu.temperature, gpu.slowdown_temperature),
        "memory is": (gpu.memory_temperature, gpu.memory_temperature_limit),
    }
    for what, (now, limit) in sensors.items():
        if now and limit and now in _BELIEVABLE and limit in _BELIEVABLE:
            yield limit - now, f"{what} at {now} C, limit {limit}"
    is_cool = gpu.temperature is not None and max(gpu.temperature, gpu.memory_temperature or 0) < _WARM
    slowed_by_heat = _is_held_by(gpu, ClockReason.SOFTWARE_THERMAL | ClockReason.HARDWARE_THERMAL)
    if gpu.margin is not None and (slowed_by_heat or not is_cool):
        # A margin of 0 is the highest working temperature, and not yet too hot.
        yield gpu.margin + 1, f"has a thermal margin of {gpu.margin} C"


@check("slowdown", about_gpus=True, sustained=True)
def slowdown(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The hardware does not hold the clocks down. It may for a moment, as clocks change."""
    for gpu in node.gpus:
        if _is_held_by(gpu, ClockReason.HARDWARE_THERMAL):
            yield fail(gpu, "hardware thermal slowdown", Action.INSPECT)
        elif _is_held_by(gpu, ClockReason.HARDWARE_SLOWDOWN) and not _is_held_by(
            gpu, ClockReason.POWER_BRAKE
        ):
            yield fail(gpu, "hardware slowdown", Action.INSPECT)
        elif _is_held_by(gpu, ClockReason.SOFTWARE_THERMAL):
            yield warn(gpu, "software thermal slowdown")


@check("power-brake", about_gpus=True, sustained=True)
def power_brake(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The power supply does not brake the GPU."""
    for gpu in node.gpus:
        if _is_held_by(gpu, ClockReason.POWER_BRAKE):
            yield fail(gpu, "power brake is on", Action.INSPECT)


def _is_held_by(gpu: Gpu, reasons: ClockReason) -> bool:
    return bool(gpu.clock_reasons and gpu.clock_reasons & reasons)


@check("power-limit", about_gpus=True, settles=True)
def power_limit(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The power limit is the profile's, or else that of the other GPUs. A running job may have its own."""
    wanted = profile.power_limit_watts
    free = [gpu for gpu in node.gpus if not node.is_in_use(gpu)]
    # The site's own epilog, which may run after ours, has yet to put these back.
    just_freed = node.gpus_of(node.job.gpus) if node.job and node.job.just_ended else ()
    for gpu in free:
        if gpu.power_limit and gpu.power_limit < wanted:
            verdict = warn if gpu in just_freed else fail
            yield verdict(gpu, f"power limit {gpu.power_limit:g} W, expected {wanted:g}", Action.CONFIG)
    if not wanted:
        for gpu, own, best in behind_peers(free, lambda gpu: gpu.power_limit):
            yield warn(gpu, f"power limit {own:g} W, its peers have {best:g}", Action.CONFIG)
