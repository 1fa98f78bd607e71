"""The history's notes on racks, which the sweeper writes and `status` reads."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from slurm_gpucheck.history.model import Kind
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.rack import Rack, RackIncident
from slurm_gpucheck.remote import codec

_RACKS, _INCIDENTS = "racks", "rack incidents"  # both by the rack's name
_FOUND_BEFORE_THE_DRAIN_SECONDS = 30.0  # a hook's longest run
T = TypeVar("T")


class RackOutage(NamedTuple):
    trays: Sequence[str]
    start: float
    end: float


def read_outages(history: HistoryReader) -> list[RackOutage]:
    """Each rack's incident, whether it is over or not. A tray's drain within it is not the tray's own."""
    over = history.events(kinds=[Kind.RACK_OVER])
    outages = [RackOutage(event.evidence, event.time - (event.seconds or 0), event.time) for event in over]
    outages += [RackOutage(each.all_trays, each.since, math.inf) for each in read_incidents(history).values()]
    return [outage._replace(start=outage.start - _FOUND_BEFORE_THE_DRAIN_SECONDS) for outage in outages]


def read_racks(history: HistoryReader) -> dict[str, Rack]:
    return _read(history, _RACKS, Rack)


def read_incidents(history: HistoryReader) -> dict[str, RackIncident]:
    return _read(history, _INCIDENTS, RackIncident)


def save_racks(racks: Mapping[str, Rack | None], history: History) -> None:
    history.note(_RACKS, codec.encode(racks))


def save_incidents(incidents: Mapping[str, RackIncident | None], history: History) -> None:
    history.note(_INCIDENTS, codec.encode(incidents))


def _read(history: HistoryReader, topic: str, kind: type[T]) -> dict[str, T]:
    """A note that cannot be read is left out: the sweeper finds all of this again."""
    found = {}
    for name, fields in history.notes(topic).items():
        with suppress(codec.WrongShape):
            found[name] = codec.decode(kind, fields)
    return found
