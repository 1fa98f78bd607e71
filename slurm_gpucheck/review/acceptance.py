"""What the history says of a node's latest burn-in."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.history.model import Event, Kind, Measured
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.model.reason import BURN_IN
from slurm_gpucheck.model.results import GpuIdentity, Measurement, Status
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.review.readings import Reading

_ENDS = (Kind.BURNT_IN, Kind.FAILED, Kind.RELEASED, Kind.RESUMED, Kind.RETURNED, Kind.TAKEN)
_CLOSINGS = (Kind.RESUMED, Kind.RETURNED, Kind.TAKEN)


class Figure(NamedTuple):
    """One measurement of one device, over all passes."""

    closest: Measurement  # the reading nearest to its floor; with no floor, the last one
    lowest: float
    highest: float

    @property
    def is_met(self) -> bool | None:
        return None if self.closest.floor is None else self.closest.value >= self.closest.floor


class BurnInRecord(NamedTuple):
    node: str
    status: Status
    outcome: str
    began: float | None = None
    ended: float | None = None
    passes: int = 0
    chassis_serial: str = ""
    gpus: Sequence[GpuIdentity] = ()
    figures: Sequence[Figure] = ()
    tests: Sequence[Event] = ()  # each pass, with the checks that ran
    findings: Sequence[Event] = ()  # failures, warnings and gaps
    sign_off: Event | None = None

    def serial_of(self, device: str | None) -> str | None:
        return next((gpu.serial for gpu in self.gpus if gpu.address == device), None)

    def to_json(self) -> dict[str, Any]:
        figures = [
            figure.closest._asdict()
            | {"serial": self.serial_of(figure.closest.device), "met": figure.is_met}
            | {"lowest": figure.lowest, "highest": figure.highest}
            for figure in self.figures
        ]
        return self._asdict() | {
            "status": self.status.value,
            "gpus": [gpu._asdict() for gpu in self.gpus],
            "figures": figures,
            "tests": [event.to_json() for event in self.tests],
            "findings": [event.to_json() for event in self.findings],
            "sign_off": self.sign_off.to_json() if self.sign_off else None,
        }


def burnt_in_nodes(history: HistoryReader) -> set[str]:
    return {event.node for event in history.events(kinds=[Kind.DRAINED], check=BURN_IN)}


def latest_burn_in(history: HistoryReader, node: str) -> BurnInRecord:
    openings = history.events(nodes=[node], kinds=[Kind.DRAINED], check=BURN_IN, limit=1)
    if not openings:
        return BurnInRecord(node, Status.UNKNOWN, "no burn-in is on record")
    began = openings[0].time
    events = history.events(nodes=[node], since=began, after_id=openings[0].id)
    events = [event for event in events if event.actor != "scan"]
    end = next((event for event in events if event.kind in _ENDS), None)
    ended = end.time if end else None
    during = [event for event in events if ended is None or event.time <= ended]
    tests = [event for event in during if event.kind in (Kind.PASSED, Kind.FAILED, Kind.INCONCLUSIVE)]
    passes = len([test for test in tests if test.kind is Kind.PASSED])
    status, outcome = _verdict(end, passes)
    swapped = [e for e in events if e.kind is Kind.SWAPPED and tests and e.time > tests[0].time]
    if swapped and status is Status.PASS:
        status, outcome = Status.UNKNOWN, f"{outcome}, but since its first pass {swapped[-1].message}"
    measured = history.measurements(nodes=[node], since=began, until=ended)
    readings = map(Reading.from_history, history.evidence(node, limit=1))
    untested = {event.device for event in swapped}
    return BurnInRecord(
        node,
        status,
        outcome,
        began,
        ended,
        passes,
        chassis_serial="".join(reading.snapshot.host.chassis_serial for reading in readings),
        gpus=[gpu for gpu in history.gpus(node) if gpu.address not in untested],
        figures=_figures([each for each in measured if each.run is None]),
        tests=tests,
        findings=[event for event in during if event.kind is Kind.FINDING],
        sign_off=_sign_off(events[events.index(end) :]) if end and end.kind is Kind.BURNT_IN else None,
    )


def _verdict(end: Event | None, passes: int) -> tuple[Status, str]:
    done = counted(passes, "pass")
    if end is None:
        return Status.UNKNOWN, f"still running, with {done} done"
    if end.kind is Kind.FAILED:
        return Status.FAIL, f"failed pass {passes + 1}: {end.message}"
    # Release 0.1 recorded no BURNT_IN.
    if end.kind is Kind.BURNT_IN or (end.kind is Kind.RESUMED and end.check == BURN_IN):
        return Status.PASS, f"passed, in {done}"
    return Status.UNKNOWN, f"stopped by {end.actor} after {done}"


def _sign_off(later: Sequence[Event]) -> Event | None:
    """A release before the node came back."""
    first = next((event for event in later if event.kind in (Kind.RELEASED, *_CLOSINGS)), None)
    return first if first and first.kind is Kind.RELEASED else None


def _figures(measured: Sequence[Measured]) -> list[Figure]:
    readings = defaultdict(list)
    for each in measured:
        figure = each.measurement
        readings[figure.device or "", figure.check or "", figure.name].append(figure)
    figures = []
    for _, alike in sorted(readings.items()):
        margins = {reading.value - reading.floor: reading for reading in alike if reading.floor is not None}
        values = [reading.value for reading in alike]
        figures.append(Figure(margins[min(margins)] if margins else alike[-1], min(values), max(values)))
    return figures
