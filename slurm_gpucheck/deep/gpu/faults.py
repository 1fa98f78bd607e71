"""Faults that an admin can plant to prove the alarms. Each spoils real data or real work, never a verdict."""

from collections.abc import Sequence

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.text import suggestion

SLOWDOWN = 4
# Fault -> the checks that it shows in.
FAULTS = {
    "bit-flip": ("memory",),
    "wrong-product": ("compute",),
    "bad-sm": ("compute",),
    "bad-copy": ("bandwidth",),
    "slow": ("compute", "bandwidth"),
}


def planted(wishes: Sequence[str], checks: Sequence[str], gpus: Sequence[int]) -> dict[int, str]:
    """Each `FAULT` or `FAULT:GPU` by GPU number. One that could not show is refused."""
    faults = {}
    for wish in wishes:
        fault, _, gpu = wish.lower().partition(":")
        if fault not in FAULTS:
            raise GpucheckError(f"no fault {fault!r:.40} to inject; {suggestion(fault, list(FAULTS))}")
        if set(FAULTS[fault]).isdisjoint(checks):
            raise GpucheckError(f"--inject {fault} needs the check {' or '.join(FAULTS[fault])}")
        number = next((n for n in gpus if gpu in ("", str(n))), None)
        if number is None or number in faults:
            raise GpucheckError(f"--inject {wish!r:.40}: that GPU is not under test, or has a fault already")
        faults[number] = fault
    return faults
