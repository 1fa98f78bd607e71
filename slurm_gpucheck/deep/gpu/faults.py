"""Faults that an admin can plant to prove the alarms. Each spoils real data or real work, never a verdict."""

from collections.abc import Collection, Mapping, Sequence

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.model.text import suggestion

SLOWDOWN = 4
IN_KERNELS = ("bad-sm", "bad-units")


def planted(
    wishes: Sequence[str], shown: Mapping[str, Sequence[str]], checks: Collection[str], gpus: Sequence[Gpu]
) -> dict[int, str]:
    """Each `FAULT` or `FAULT:GPU` by GPU number. One that the `checks` could not show is refused.

    `shown` has the faults that each check notices.
    """
    faults = {}
    for wish in wishes:
        fault, _, label = wish.lower().partition(":")
        noticed_by = [check for check, names in shown.items() if fault in names]
        if not noticed_by:
            valid = [name for names in shown.values() for name in names]
            raise GpucheckError(f"no fault {fault!r:.40} to inject; {suggestion(fault, valid)}")
        if set(noticed_by).isdisjoint(checks):
            raise GpucheckError(f"--inject {fault} needs the check {' or '.join(noticed_by)}")
        number = next((gpu.number for gpu in gpus if label in ("", str(gpu.number))), None)
        if number is None or number in faults:
            raise GpucheckError(f"--inject {wish!r:.40}: that GPU is not under test, or has a fault already")
        faults[number] = fault
    return faults
