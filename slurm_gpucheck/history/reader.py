"""Reading the history, which needs no right to write."""

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from slurm_gpucheck.history import released_records
from slurm_gpucheck.history.model import Event, Evidence, Kind, Measured, Run
from slurm_gpucheck.history.schema import TABLES, DamagedHistory, HistoryError, checked_version, default_path
from slurm_gpucheck.model.incident import Incident
from slurm_gpucheck.model.results import GpuIdentity, Measurement
from slurm_gpucheck.remote import codec

BUSY_SECONDS = 30
_BAD_ROW = (ValueError, TypeError, KeyError, AttributeError)
_ROWS_AT_ONCE = 1000
P = ParamSpec("P")
T = TypeVar("T")


def _as_list(stream: Callable[P, Iterator[T]]) -> Callable[P, list[T]]:
    return lambda *arguments, **filters: list(stream(*arguments, **filters))


class HistoryReader:
    """Threads may share one. Every method raises HistoryError."""

    def __init__(self, path: str | None = None) -> None:
        """With no file yet, it reads as empty and `exists` is false."""
        self.path = path or default_path()
        self.exists = os.path.exists(self.path)
        self._lock = threading.RLock()
        with self._guarded():
            self._connection = self._connect()

    def _connect(self) -> sqlite3.Connection:
        if self.exists:
            # With no writer there is no log, and a user who may not create one must read without it.
            may_share = os.path.exists(f"{self.path}-wal") or os.access(self.path, os.W_OK)
            uri = f"{Path(self.path).absolute().as_uri()}?{'mode=ro' if may_share else 'immutable=1'}"
            connection = sqlite3.connect(uri, timeout=BUSY_SECONDS, uri=True, check_same_thread=False)
            if checked_version(connection, self.path):
                return connection
            connection.close()
        empty = sqlite3.connect(":memory:", check_same_thread=False)
        empty.executescript(TABLES)
        return empty

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                # sqlite3 raises the base class itself for a corrupt file, and subclasses for all else.
                if type(error) is sqlite3.DatabaseError or "no such table" in str(error):
                    raise self._damaged(error) from None
                raise HistoryError(f"{self.path}: {error}") from None

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except _BAD_ROW as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> DamagedHistory:
        return DamagedHistory(f"{self.path} is damaged ({error})")

    def close(self) -> None:
        with self._guarded():
            self._connection.close()

    def query(self, sql: str, *values: Any) -> list[Any]:
        """Rows of any statement on the tables of schema.py."""
        with self._guarded():
            return self._connection.execute(sql, values).fetchall()

    def _stream(self, sql: str, *values: Any) -> Iterator[Any]:
        """As `query`, with only a few rows in memory at a time."""
        with self._guarded():
            return self._rows_of(self._connection.execute(sql, values))

    def _rows_of(self, cursor: sqlite3.Cursor) -> Iterator[Any]:
        while True:
            with self._guarded():
                rows = cursor.fetchmany(_ROWS_AT_ONCE)
            if not rows:
                return
            yield from rows

    def stream_events(
        self,
        *,
        nodes: Sequence[str] = (),
        kinds: Sequence[Kind] = (),
        check: str | None = None,
        serial: str | None = None,
        job: str | None = None,
        since: float | None = None,
        until: float | None = None,
        after_id: int | None = None,
        limit: int | None = None,
    ) -> Iterator[Event]:
        """Oldest first. `limit` keeps the newest."""
        # A unary plus keeps SQLite off the broad indexes when a narrow one applies.
        broad = "+" if nodes or serial or job or after_id is not None else ""
        where, values = _where(
            {
                _among("node", nodes): _one_or_json(nodes),
                _among(f"{broad}kind", kinds): _one_or_json([kind.value for kind in kinds]),
                f'{broad}"check" = ?': check,
                "serial = ?": serial,
                "job = ?": job,
                "time >= ?": since,
                "time <= ?": until,
                "id > ?": after_id,
            }
        )
        order = ("time", "id") if after_id is None else ("id",)
        rows = self._stream(_in_order(f"SELECT * FROM events {where}", order, limit), *values)
        with self._decoding():
            yield from map(_event, rows)

    events = _as_list(stream_events)

    def last_event_id(self) -> int:
        return int(self.query("SELECT coalesce(max(id), 0) FROM events")[0][0])

    def incidents(self) -> dict[str, Incident]:
        """By node. A row that cannot be read is left out: the sweeper rebuilds it from Slurm."""
        incidents = {}
        with self._guarded():
            is_format_1 = checked_version(self._connection, self.path) == 1
            for (stored,) in self.query(f"SELECT CAST(fields AS BLOB) FROM {self._incidents_table()}"):
                with suppress(*_BAD_ROW):
                    if is_format_1:
                        incident = released_records.incident_from(stored.decode(), self._connection)
                    else:
                        incident = codec.decode(Incident, json.loads(stored))
                    incidents[incident.node] = incident
        return incidents

    def unreadable_incidents(self) -> list[str]:
        """The nodes whose rows `incidents` leaves out."""
        with self._guarded():
            rows = self.query(f"SELECT CAST(node AS BLOB) FROM {self._incidents_table()}")
            return sorted({node.decode(errors="replace") for (node,) in rows} - self.incidents().keys())

    def _incidents_table(self) -> str:
        return "records" if checked_version(self._connection, self.path) == 1 else "incidents"

    def stream_measurements(
        self,
        *,
        nodes: Sequence[str] = (),
        check: str | None = None,
        since: float | None = None,
        until: float | None = None,
        latest: bool = False,
        limit: int | None = None,
    ) -> Iterator[Measured]:
        """Oldest first. `latest` keeps the newest of each node, check, name and device."""
        given = {'"check" = ?': check, "time >= ?": since, "time <= ?": until}
        where, values = _where({_among("node", nodes): _one_or_json(nodes), **given})
        time = "max(time)" if latest else "time"
        group = 'GROUP BY node, "check", name, device' if latest else ""
        with self._guarded():
            floor = "NULL" if checked_version(self._connection, self.path) == 1 else "floor"
        columns = f'rowid AS place, {time} AS moment, node, run, name, value, unit, device, "check", {floor}'
        sql = _in_order(f"SELECT {columns} FROM measurements {where} {group}", ("moment", "place"), limit)
        for _, moment, node, run, *figure in self._stream(sql, *values):
            yield Measured(moment, node, Measurement(*figure), run)

    measurements = _as_list(stream_measurements)

    def evidence(self, node: str, limit: int = 10) -> list[Evidence]:
        """Newest first."""
        rows = self.query("SELECT * FROM evidence WHERE node = ? ORDER BY time DESC LIMIT ?", node, limit)
        with self._decoding():
            return [Evidence(row[0], node, row[2], json.loads(row[3]), json.loads(row[4])) for row in rows]

    def gpus(self, node: str) -> list[GpuIdentity]:
        """The card last seen in each slot, so a dead one is still named."""
        rows = self.query("SELECT address, serial, uuid, model FROM gpus WHERE node = ? ORDER BY 1", node)
        return [GpuIdentity(*row) for row in rows]

    def runs(self, limit: int = 20) -> list[Run]:
        """Newest first."""
        rows = map(Run._make, self.query("SELECT * FROM runs ORDER BY id DESC LIMIT ?", limit))
        return [run._replace(checks=tuple(str(run.checks).split(","))) for run in rows]

    def noted(self, topic: str, key: str) -> Any:
        rows = self.query("SELECT value FROM notes WHERE topic = ? AND key = ?", topic, key)
        with self._decoding():
            return json.loads(rows[0][0]) if rows else None

    def notes(self, topic: str) -> dict[str, Any]:
        """Small values that must outlive a restart, by key."""
        rows = self.query("SELECT key, value FROM notes WHERE topic = ?", topic)
        with self._decoding():
            return {key: json.loads(value) for key, value in rows}


def _among(column: str, values: Sequence[object]) -> str:
    return f"{column} = ?" if len(values) == 1 else f"{column} IN (SELECT value FROM json_each(?))"


def _one_or_json(values: Sequence[str]) -> str | None:
    return json.dumps(list(values)) if len(values) > 1 else next(iter(values), None)


def _where(conditions: dict[str, Any]) -> tuple[str, list[Any]]:
    given = {condition: value for condition, value in conditions.items() if value is not None}
    return f"WHERE {' AND '.join(given)}" if given else "", list(given.values())


def _in_order(select: str, columns: Sequence[str], limit: int | None) -> str:
    """The statement with its rows in rising order. `limit` keeps the last so many."""
    if limit:
        falling = ", ".join(f"{column} DESC" for column in columns)
        select = f"SELECT * FROM ({select} ORDER BY {falling} LIMIT {limit:d})"
    return f"{select} ORDER BY {', '.join(columns)}"


def _event(row: Any) -> Event:
    evidence = () if row[9] == "[]" else tuple(json.loads(row[9]))  # most have none, and decoding is slow
    return Event._make((*row[:2], Kind(row[2]), *row[3:9], evidence, *row[10:]))
