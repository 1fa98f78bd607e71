"""The faults that `--inject bad-sm` and `--inject bad-units` put into the units' kernels."""

import itertools
import random

from slurm_gpucheck.deep.checks.compute.results import PlantedFault
from slurm_gpucheck.deep.checks.compute.units import UNITS, Unit

_LANES, _LEVELS = 128, 256
_FAULTY_SHARE = 0.35  # of the SMs, so that the sound ones keep their majority


def faults_of(injected: str, sms: int, seed: int) -> list[PlantedFault]:
    if injected == "bad-sm":
        return [PlantedFault("fp32", sms // 2, bit=0)]
    if injected == "bad-units":
        draws = random.Random(seed)
        faulty = draws.sample(range(sms), max(1, int(sms * _FAULTY_SHARE)))
        units = itertools.cycle(draws.sample(UNITS, len(UNITS)))
        return [_drawn(draws, unit, sm) for unit, sm in zip(units, faulty, strict=False)]
    return []


def _drawn(draws: random.Random, unit: Unit, sm: int) -> PlantedFault:
    """One of four kinds: steady, for a band of inputs, rare, or rare within a band."""
    fault = PlantedFault(unit.name, sm, draws.randrange(unit.result_bits))
    lane, width = draws.randrange(_LANES), draws.randint(1, 4)
    band = (draws.randrange(_LEVELS - width), width)
    kinds = (
        fault._replace(lane=lane),
        fault._replace(lane=lane, levels=band),
        fault._replace(once_in=10 ** draws.randint(4, 7)),
        fault._replace(levels=band, once_in=10 ** draws.randint(2, 4)),
    )
    return draws.choice(kinds)
