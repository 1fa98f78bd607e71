"""Comparing measurements with a baseline."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from slurm_gpucheck.baseline.model import Baseline, Place, Sample, lower_is_better, medians
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA, Finding, Status, worst
from slurm_gpucheck.model.text import counted

_SAVED_PRECISION = 1e-5  # files hold six digits


class Comparison(NamedTuple):
    sample: Sample
    expected: float
    status: Status

    @property
    def difference_percent(self) -> float:
        return 100 * (self.sample.measurement.value / self.expected - 1)

    def __str__(self) -> str:
        name, value, unit, device, *_ = self.sample.measurement
        on_device = f" ({device})" if device else ""
        return (
            f"{name} {value:,.6g} {unit}{on_device}, "
            f"expected {self.expected:,.6g} by the baseline: {self.difference_percent:+.1f}%"
        )

    def to_json(self) -> dict[str, Any]:
        measurement = self.sample.measurement
        return self.sample.place._asdict() | {
            "node": self.sample.node,
            "device": measurement.device,
            "status": self.status.value,
            "expected": self.expected,
            "measured": measurement.value,
            "unit": measurement.unit,
            "difference": measurement.value - self.expected,
            "difference_percent": self.difference_percent,
        }


class Verdict(NamedTuple):
    comparisons: list[Comparison]
    unmeasured: list[Place]  # the baseline's figures that the run has nothing for
    tolerance: float

    @property
    def status(self) -> Status:
        """Unknown if nothing was compared."""
        return worst((comparison.status for comparison in self.comparisons), needs_proof=True)

    @property
    def misses(self) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if comparison.status is Status.FAIL]

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "status": self.status.value,
            "tolerance_percent": self.tolerance,
            "comparisons": [comparison.to_json() for comparison in self.comparisons],
            "unmeasured": [place._asdict() for place in self.unmeasured],
        }

    def findings(self, file: str) -> list[Finding]:
        """About a whole run, so they ask for no node's repair."""
        misses = [
            Finding(
                "baseline",
                Status.FAIL,
                f"{miss.sample.node or 'total'} at {counted(miss.sample.nodes, 'node')}: {miss}",
            )
            for miss in self.misses
        ]
        if misses:
            return misses
        if not self.comparisons:
            return [Finding("baseline", Status.UNKNOWN, f"{file} has none of these figures")]
        met = f"{counted(len(self.comparisons), 'figure')} within {self.tolerance:g}% of {file}"
        return [Finding("baseline", Status.PASS, met)]


def compare(baseline: Baseline, samples: Iterable[Sample], tolerance: float | None = None) -> Verdict:
    """Judges the median of each repeated measurement. `tolerance`, in percent, overrides the baseline's."""
    tolerance = baseline.tolerance if tolerance is None else tolerance
    comparisons, used = [], set()
    for sample in medians(samples):
        place = baseline.place_for(sample.place)
        if place is None:
            continue
        expected, unit = baseline.figures[place]
        if unit != sample.measurement.unit:  # letter case matters: Gb/s is not GB/s
            raise GpucheckError(
                f"the baseline gives {place.name} in {unit}, but it is measured in {sample.measurement.unit}"
            )
        met = _meets(sample.measurement.value, expected, unit, tolerance, strictly=baseline.bobber)
        comparisons.append(Comparison(sample, expected, Status.PASS if met else Status.FAIL))
        used.add(place)
    return Verdict(comparisons, [place for place in baseline.figures if place not in used], tolerance)


def _meets(measured: float, expected: float, unit: str, tolerance: float, *, strictly: bool) -> bool:
    """A delay is judged as the rate that it allows: at 50%, half the rate and twice the delay both pass."""
    share = 1 - tolerance / 100
    if lower_is_better(unit):
        reached, needed = expected, measured * share
    else:
        reached, needed = measured, expected * share
    if reached > needed:
        return True
    return not strictly and math.isclose(reached, needed, rel_tol=_SAVED_PRECISION)
