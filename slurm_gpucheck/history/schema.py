"""The history's file and tables."""

import os
import sqlite3

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.system.locations import state_dir

VERSION = 2
# The events that close a spell out of service, and those that can open planned work. A query must use these
# very words to get the index. The plus keeps SQLite off the index of kinds, which leads all over the table.
ENDS_OF_SPELLS = "(+kind IN ('resumed', 'returned', 'taken', 'back') OR action IS NULL AND +kind = 'drained')"
# Every writer adds it to an older file. It needs no new format, as all releases work with it and without it.
INDEX_OF_SPELLS = f"""CREATE INDEX IF NOT EXISTS events_of_spells
    ON events (node, time, seconds, "check", kind, action) WHERE {ENDS_OF_SPELLS}"""
TABLES = f"""
CREATE TABLE IF NOT EXISTS events (
    time REAL NOT NULL, node TEXT NOT NULL, kind TEXT NOT NULL, message TEXT NOT NULL, "check" TEXT,
    action TEXT, serial TEXT, job TEXT, actor TEXT NOT NULL, evidence TEXT NOT NULL, status TEXT,
    device TEXT, seconds REAL, run INTEGER, id INTEGER PRIMARY KEY AUTOINCREMENT
);
CREATE INDEX IF NOT EXISTS events_by_time ON events (time);
CREATE INDEX IF NOT EXISTS events_by_node ON events (node, time);
CREATE INDEX IF NOT EXISTS events_by_kind ON events (kind, time);
CREATE INDEX IF NOT EXISTS events_by_check ON events ("check", time) WHERE "check" IS NOT NULL;
CREATE INDEX IF NOT EXISTS events_by_serial ON events (serial, time) WHERE serial IS NOT NULL;
CREATE INDEX IF NOT EXISTS events_by_job ON events (job, time) WHERE job IS NOT NULL;
{INDEX_OF_SPELLS};

CREATE TABLE IF NOT EXISTS incidents (node TEXT PRIMARY KEY, fields TEXT NOT NULL);

CREATE TABLE IF NOT EXISTS measurements (
    time REAL NOT NULL, node TEXT NOT NULL, run INTEGER, name TEXT NOT NULL, value REAL, unit TEXT NOT NULL,
    device TEXT, "check" TEXT, floor REAL
);
CREATE INDEX IF NOT EXISTS measurements_by_node ON measurements (node, time);
CREATE INDEX IF NOT EXISTS measurements_by_time ON measurements (time);

CREATE TABLE IF NOT EXISTS evidence (
    time REAL NOT NULL, node TEXT NOT NULL, label TEXT NOT NULL, snapshot TEXT NOT NULL, journal TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS evidence_by_node ON evidence (node, time);

CREATE TABLE IF NOT EXISTS gpus (
    node TEXT NOT NULL, address TEXT NOT NULL, serial TEXT, uuid TEXT, model TEXT, PRIMARY KEY (node, address)
);

CREATE TABLE IF NOT EXISTS runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, nodes TEXT NOT NULL, checks TEXT NOT NULL,
    status TEXT NOT NULL, folder TEXT NOT NULL, actor TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS notes (
    topic TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (topic, key)
);
"""


class HistoryError(GpucheckError):
    """The history cannot be opened, read or written."""


class DamagedHistory(HistoryError):
    """The file's content is no sound history."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}; restart the sweeper, which sets it aside and starts a new one")
        self.what = what


class NewerHistory(HistoryError):
    """A later release wrote the file. It is never rewritten."""


def default_path() -> str:
    return os.path.join(state_dir(), "history.sqlite")


def checked_version(connection: sqlite3.Connection, path: str) -> int:
    """0 for a file with no tables yet. A newer release's file is refused."""
    version = int(connection.execute("PRAGMA user_version").fetchone()[0])
    if version > VERSION:
        raise NewerHistory(f"{path} has format {version}, and this release reads up to {VERSION}: upgrade it")
    return version
