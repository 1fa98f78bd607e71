"""Writing the history. The sweeper, `scan` and the overruling commands may all do so at once."""

import json
import math
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from slurm_gpucheck.history.model import Event, Evidence, Kind
from slurm_gpucheck.history.reader import BUSY_SECONDS, HistoryReader
from slurm_gpucheck.history.schema import INDEX_OF_SPELLS, TABLES, VERSION, HistoryError, checked_version
from slurm_gpucheck.model.incident import Incident
from slurm_gpucheck.model.results import Finding, GpuIdentity, Measurement, Report, Status, worst
from slurm_gpucheck.remote import codec
from slurm_gpucheck.system.files import make_folder
from slurm_gpucheck.system.hostlist import fold

_OUTCOMES = {Status.FAIL: Kind.FAILED, Status.UNKNOWN: Kind.INCONCLUSIVE}


class History(HistoryReader):
    """Creates the file if it is missing, and brings one of an older format up to date."""

    def __init__(self, path: str | None = None) -> None:
        super().__init__(path)
        self._migrate()
        with suppress(HistoryError):  # it only adds speed, so a nearly full disk must not stop a writer
            self.query(INDEX_OF_SPELLS)

    def _connect(self) -> sqlite3.Connection:
        make_folder(os.path.dirname(os.path.abspath(self.path)))
        connection = sqlite3.connect(
            self.path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        if not checked_version(connection, self.path):
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(f"BEGIN IMMEDIATE; {TABLES} PRAGMA user_version = {VERSION}; COMMIT;")
        self.exists = True
        return connection

    def _migrate(self) -> None:
        with self._guarded():
            if checked_version(self._connection, self.path) == VERSION:
                return
        with self.transaction():
            if checked_version(self._connection, self.path) == 1:  # another writer may have been first
                incidents = self.incidents()
                self.query("ALTER TABLE records RENAME TO incidents")
                self.query("ALTER TABLE measurements ADD COLUMN floor REAL")
                self.query(f"PRAGMA user_version = {VERSION}")
                self.save(*incidents.values())  # a row that could not be read stays, to be reported

    def verify(self) -> None:
        """Reads every page. Raises DamagedHistory."""
        verdict = self.query("PRAGMA quick_check(1)")[0][0]
        if verdict != "ok":
            raise self._damaged(ValueError(verdict.splitlines()[-1]))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the writes within, or none. It may be nested."""
        with self._guarded():
            if self._connection.in_transaction:
                yield
                return
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield

    def _insert(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        storable = [[_storable(value) for value in row] for row in rows]
        if storable:
            marks = ", ".join("?" * len(storable[0]))
            with self.transaction():
                self._connection.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({marks})", storable)

    def add(self, *events: Event) -> None:
        """An event that has an id replaces the stored one."""
        rows = ((*e[:2], e.kind.value, *e[3:9], json.dumps(e.evidence), *e[10:]) for e in events)
        self._insert("events", rows)

    def save(self, *incidents: Incident) -> None:
        self._insert("incidents", ((each.node, json.dumps(codec.encode(each))) for each in incidents))

    def forget(self, node: str) -> None:
        """Removes the node's incident. Its events stay."""
        self.query("DELETE FROM incidents WHERE node = ?", node)

    def add_report(
        self, report: Report, time: float, actor: str, run: int | None = None, seconds: float | None = None
    ) -> None:
        """A test's outcome, with its findings, measurements and cards."""
        node, lead, status = report.node, report.lead, report.status
        ran = ", ".join(dict.fromkeys(f.check for f in report.findings if f.status is not Status.SKIP))
        kind = _OUTCOMES.get(status, Kind.PASSED)
        outcome = Event(time, node, kind, ran or "no check ran", actor=actor, run=run)
        if lead and kind is not Kind.PASSED:
            outcome = Event.of(lead, time, node, actor, run)._replace(kind=kind, evidence=())
        notable = [f for f in report.findings if f.status not in (Status.PASS, Status.SKIP)]
        with self.transaction():
            self.see_gpus(node, report.gpus, time)
            self.add(*(Event.of(finding, time, node, actor, run) for finding in notable))
            self.add(outcome._replace(status=status.value, seconds=seconds))
            finite = (m for m in report.measurements if math.isfinite(m.value))
            self._insert("measurements", ((time, node, run, *measurement) for measurement in finite))

    def add_run(
        self,
        time: float,
        checks: Sequence[str],
        reports: Sequence[Report],
        folder: str,
        shared: Sequence[Finding] = (),
        totals: Sequence[Measurement] = (),
    ) -> int:
        """A scan: each node's report, and what concerns them all. Returns the run's id."""
        status = worst([*(r.status for r in reports), *(f.status for f in shared)], needs_proof=True)
        nodes = fold(report.node for report in reports)
        with self.transaction():
            self._insert("runs", [(None, time, nodes, ",".join(checks), status.value, folder, "scan")])
            run = int(self.query("SELECT last_insert_rowid()")[0][0])
            for report in reports:
                self.add_report(report, time, "scan", run)
            self.add(*(Event.of(finding, time, "", "scan", run) for finding in shared))
            self._insert("measurements", ((time, "", run, *total) for total in totals))
        return run

    def add_evidence(self, evidence: Evidence) -> None:
        self._insert("evidence", [(*evidence[:3], *map(json.dumps, evidence[3:]))])

    def see_gpus(self, node: str, gpus: Iterable[GpuIdentity], time: float) -> None:
        """Notes the card in each slot, with an event where it is another one."""
        with self.transaction():
            known = {gpu.address: gpu for gpu in self.gpus(node)}
            for gpu in gpus:
                if gpu.address in known and (swap := _swap(known[gpu.address], gpu)):
                    serial = gpu.serial or gpu.uuid
                    self.add(Event(time, node, Kind.SWAPPED, swap, serial=serial, device=gpu.address))
                if gpu.serial or gpu.uuid:
                    self._insert("gpus", [(node, *gpu)])

    def note(self, topic: str, values: Mapping[str, Any]) -> None:
        """Sets these keys of a topic. None removes a key."""
        with self.transaction():
            self._insert("notes", ((topic, key, json.dumps(value)) for key, value in values.items()))
            self.query("DELETE FROM notes WHERE topic = ? AND value = 'null'", topic)

    def prune(self, before: float) -> None:
        """Drops what is older, but nothing about a node that is still out of service."""
        with self.transaction():
            for table in ("events", "measurements", "evidence"):
                self.query(
                    f"DELETE FROM {table} WHERE time < ? AND node NOT IN (SELECT node FROM incidents)", before
                )
            self.query("DELETE FROM runs WHERE time < ?", before)


def _swap(old: GpuIdentity, new: GpuIdentity) -> str:
    """Empty for the same card. A module's two GPUs share its serial, so the UUID counts too."""
    for before, now in ((old.serial, new.serial), (old.uuid, new.uuid)):
        if before and now and before != now:
            return f"card {now} has replaced {before} ({new.address})"
    return ""


def _storable(value: Any) -> Any:
    """A process's name can hold bytes that are no UTF-8, which SQLite's driver refuses."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
