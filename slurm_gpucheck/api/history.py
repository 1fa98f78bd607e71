"""Looking things up in the history. Times are Unix seconds."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.history.model import Event, Measured
from slurm_gpucheck.history.reader import HistoryReader
from slurm_gpucheck.history.schema import HistoryError
from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.model.results import SCHEMA
from slurm_gpucheck.review import optional_history
from slurm_gpucheck.review.suspects import Suspect, rank
from slurm_gpucheck.system import hostlist

NO_FIGURES_BY_SERIAL = "test figures are kept by node and slot, not by serial"
_SUSPECT_SECONDS = 30 * 86400
_MOST_ROWS = 2**63 - 1  # SQLite's largest integer
T = TypeVar("T")


class HistoryResult(NamedTuple):
    events: Sequence[Event]
    measurements: Sequence[Measured]
    not_known: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "events": [event.to_json() for event in self.events],
            "measurements": [each.to_json() for each in self.measurements],
            "not_known": list(self.not_known),
        }


class HistoryStream(NamedTuple):
    """Each iterator reads the history as it is consumed, and can be consumed once."""

    events: Iterator[Event]
    measurements: Iterator[Measured]
    not_known: Sequence[str]


class SuspectsResult(NamedTuple):
    suspects: Sequence[Suspect]  # the highest score first
    not_known: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        suspects = [suspect._asdict() for suspect in self.suspects]
        return {"schema": SCHEMA, "suspects": suspects, "not_known": list(self.not_known)}


def history(
    nodes: str = "",
    *,
    serial: str | None = None,
    check: str | None = None,
    job: str | int | None = None,
    since: float | None = None,
    until: float | None = None,
    limit: int = 200,
    events: bool = True,
    measurements: bool = True,
) -> HistoryResult:
    """Events and test figures of a host list, or of all nodes, oldest first.

    `limit` keeps the newest so many of each; 0 keeps all. Figures have no serial and no job, so those
    two filters give events only. Two GPUs of a module share a serial; give a UUID as `serial` for one.
    """
    if serial and not events:
        raise GpucheckError(NO_FIGURES_BY_SERIAL)
    found = stream_history(nodes, serial=serial, check=check, job=job, since=since, until=until, limit=limit)
    return HistoryResult(
        list(found.events) if events else [],
        list(found.measurements) if measurements else [],
        found.not_known,
    )


def stream_history(
    nodes: str = "",
    *,
    serial: str | None = None,
    check: str | None = None,
    job: str | int | None = None,
    since: float | None = None,
    until: float | None = None,
    limit: int = 0,
) -> HistoryStream:
    """As `history`, but in little memory however long the history is, and by default all of it."""
    names, limit = hostlist.expand(nodes), _checked_limit(limit)
    check = check.lower() if check else None
    job_id = str(job) if job else None

    def events(reader: HistoryReader) -> Iterator[Event]:
        select = partial(reader.stream_events, nodes=names, check=check, job=job_id, since=since, until=until)
        slots = reader.query("SELECT serial, node, address FROM gpus WHERE uuid = ?", serial)
        if not slots or not slots[0][0]:
            return select(serial=serial, limit=limit)
        places = {(node, address) for _, node, address in slots}
        own = [e for e in select(serial=slots[0][0]) if e.device == serial or (e.node, e.device) in places]
        return iter(own[-limit:] if limit else own)

    def measurements(reader: HistoryReader) -> Iterator[Measured]:
        if serial or job:
            return iter(())
        return reader.stream_measurements(nodes=names, check=check, since=since, until=until, limit=limit)

    with _opened() as reader:
        return HistoryStream(_streamed(events), _streamed(measurements), _absence(reader))


def suspects(
    nodes: str = "", *, since: float | None = None, limit: int = 200, config: Config | None = None
) -> SuspectsResult:
    """Nodes ranked by their drains, their Xids and the failed jobs that they shared; 30 days by default."""
    names, limit = set(hostlist.expand(nodes)), _checked_limit(limit)
    if since is None:
        since = time.time() - _SUSPECT_SECONDS
    jobs, not_known = [], []
    try:
        jobs = connect(config or load_config()).ended_jobs(since, only_failed=True)
    except SlurmError as error:
        not_known.append(f"Failed jobs are left out: {error}")
    with _opened() as reader:
        ranked = rank(reader, jobs, since)
    if names:
        ranked = [suspect for suspect in ranked if suspect.node in names]
    return SuspectsResult(ranked[: limit or None], _absence(reader) + not_known)


@contextmanager
def _opened() -> Iterator[HistoryReader]:
    try:
        with closing(HistoryReader()) as reader:
            yield reader
    except HistoryError as error:
        raise HistoryError(optional_history.unreadable(error)) from None


def _streamed(read: Callable[[HistoryReader], Iterator[T]]) -> Iterator[T]:
    with _opened() as reader:
        yield from read(reader)


def _checked_limit(limit: int) -> int:
    if limit < 0:
        raise GpucheckError(f"the limit must be 0 or more, not {limit}")
    return min(limit, _MOST_ROWS)


def _absence(reader: HistoryReader) -> list[str]:
    return [] if reader.exists else [optional_history.absent()]
