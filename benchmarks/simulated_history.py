"""A large simulated history. SQLite makes the rows itself, so a million take seconds."""

import re
import sqlite3
import time
from contextlib import closing

from slurm_gpucheck.history.schema import TABLES, VERSION
from tests.support.fleet import FAULTS

YEAR = 364 * 86400  # just within what the sweeper keeps
EVENTS_OF_AN_OUTAGE = ("finding", "drained", "testing", "passed", "resumed")
GPUS = 8
FIGURES = [
    ("memory", "memory_bandwidth", 3000, "GB/s"),
    ("compute", "bf16", 650, "TFLOP/s"),
    ("compute", "tf32", 330, "TFLOP/s"),
    ("compute", "fp32", 50, "TFLOP/s"),
    ("compute", "fp64", 55, "TFLOP/s"),
    ("bandwidth", "host_to_device", 55, "GB/s"),
    ("bandwidth", "device_to_host", 54, "GB/s"),
]

_NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT :count)"
# The primes scatter the nodes, the lengths and the figures, in the same way on each run.
_OUTAGES = f"""{_NUMBERS}, outages AS (
    SELECT :start + n * :spacing AS began, 'f' || (1 + n * 7919 % :nodes) AS node, n % 11 % :faults AS fault,
        60 + n * 104729 % 7200 AS length FROM numbers
)
INSERT INTO events (time, node, kind, message, "check", action, actor, evidence, status, device, seconds)
SELECT began + share * length, node, kind, message, "check", action,
    iif(kind = 'finding', 'hook', 'sweeper'), '[]', iif(kind = 'finding', 'fail', NULL), '0000:2a:00.0',
    iif(kind = 'resumed', length, NULL)
FROM outages CROSS JOIN faults ON faults.rowid = fault + 1 CROSS JOIN steps"""
_SCAN = f"""{_NUMBERS}
INSERT INTO measurements (time, node, name, value, unit, device, "check")
SELECT :time, 'f' || (1 + n / {GPUS}), name, usual * (0.98 + (n * 7919 + usual) % 1009 / 25000.0), unit,
    printf('0000:%02x:00.0', 24 + n % {GPUS}), "check"
FROM numbers CROSS JOIN figures"""


def write(path, nodes, events, kinds=EVENTS_OF_AN_OUTAGE, scans=0):
    """A year of outages of the nodes f1 to fN, each with these kinds of event, and a scan on recent days."""
    now, outages = time.time(), events // len(kinds)
    # An outage begins with its drain, and its later events share out its length.
    drain = kinds.index("drained")
    steps = [(kind, max(0, place - drain) / (len(kinds) - 1 - drain)) for place, kind in enumerate(kinds)]
    faults = [(fault.check, fault.action.value, fault.message) for fault in FAULTS]
    with closing(sqlite3.connect(path, isolation_level=None)) as history:
        history.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
        history.executescript(re.sub(r"CREATE INDEX .*;", "", TABLES))  # quicker to build at the end
        _add_temporary(history, "steps (kind, share)", steps)
        _add_temporary(history, 'faults ("check", action, message)', faults)
        _add_temporary(history, 'figures ("check", name, usual, unit)', FIGURES)
        times = {"start": now - YEAR, "spacing": (YEAR - 86400) / outages}
        history.execute(_OUTAGES, {"count": outages, "nodes": nodes, "faults": len(faults), **times})
        for days_ago in range(scans, 0, -1):
            history.execute(_SCAN, {"count": nodes * GPUS, "time": now - days_ago * 86400})
        history.executescript(f"{TABLES} PRAGMA user_version = {VERSION}; PRAGMA journal_mode = WAL;")


def _add_temporary(history, table, rows):
    history.execute(f"CREATE TEMP TABLE {table}")
    history.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
