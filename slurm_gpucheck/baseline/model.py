"""A baseline, and which measurements can be in one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from statistics import median
from typing import NamedTuple

from slurm_gpucheck.model.results import Measurement

ANY_PROFILE = "any"
DEFAULT_TOLERANCE = 10.0
_DELAY_UNITS = ("ms", "us", "µs", "ns")


class Place(NamedTuple):
    """Where a figure stands in a baseline: the profile, the node count and the measurement."""

    profile: str
    nodes: int
    name: str  # CHECK.MEASUREMENT


class Figure(NamedTuple):
    value: float
    unit: str


class Sample(NamedTuple):
    """One measurement of a run. `node` is None for a figure of all the nodes together."""

    measurement: Measurement
    profile: str = ""
    nodes: int = 1
    node: str | None = None

    @property
    def place(self) -> Place:
        name = ".".join(filter(None, (self.measurement.check, self.measurement.name)))
        return Place(self.profile or ANY_PROFILE, self.nodes, name.lower())


class Baseline(NamedTuple):
    figures: Mapping[Place, Figure]
    tolerance: float = DEFAULT_TOLERANCE  # percent
    bobber: bool = False  # Bobber's rule: a figure equal to its limit misses

    def place_for(self, wanted: Place) -> Place | None:
        """The profile's own figure comes before one for any profile."""
        for place in (wanted, wanted._replace(profile=ANY_PROFILE)):
            if place in self.figures:
                return place
        return None


def lower_is_better(unit: str) -> bool:
    return unit.lower() in _DELAY_UNITS


def is_speed(unit: str) -> bool:
    """Rates and delays. Temperatures, sizes and counts are neither better nor worse for being high."""
    return unit.lower().endswith(("/s", "iops", "flops")) or lower_is_better(unit)


def medians(samples: Iterable[Sample]) -> list[Sample]:
    """Replaces the repeats of a measurement, such as iterations, with their median."""
    values = defaultdict(list)
    for sample in samples:
        values[_with_value(sample, 0)].append(sample.measurement.value)
    return [_with_value(sample, median(repeats)) for sample, repeats in values.items()]


def _with_value(sample: Sample, value: float) -> Sample:
    return sample._replace(measurement=sample.measurement._replace(value=value))


def figures_of(samples: Iterable[Sample]) -> dict[Place, Figure]:
    """The figures to save: those of the slowest node and device, since good ones may differ by design.

    Latencies are left out, as two healthy runs differ severalfold. A site may add them by hand.
    """
    found = defaultdict(list)
    for sample in medians(samples):
        name, value, unit = sample.measurement[:3]
        if is_speed(unit) and value > 0 and "latency" not in name:
            found[sample.place].append(Figure(value, unit))
    return {
        place: max(figures) if lower_is_better(figures[0].unit) else min(figures)
        for place, figures in found.items()
    }


def of_good_nodes(samples: Iterable[Sample], doubted: Collection[str]) -> list[Sample]:
    """Leaves out the doubted nodes' samples, and the totals too if any node is doubted."""
    if not doubted:
        return list(samples)
    return [sample for sample in samples if sample.node is not None and sample.node not in doubted]
