"""`gpucheck report` for 4,000 nodes, a tenth of them drained, with a year's history.

python -m benchmarks.report [GPUCHECK_OF_0.1.0]
"""

import sqlite3
import sys
from contextlib import closing

from benchmarks import simulated_history
from benchmarks.cluster import started
from benchmarks.usage import measure
from tests.support import fleet
from tests.support.cluster import BIN

NODES, EVENTS_OF_A_NODE = 3999, 50
TO_FORMAT_1 = """
DROP INDEX events_of_spells; ALTER TABLE incidents RENAME TO records;
ALTER TABLE measurements DROP COLUMN floor; PRAGMA user_version = 1"""

with started(nodes=1, MC_FAKE_NODES=NODES) as cluster:
    history = cluster.state_dir / "history.sqlite"
    fleet.drain_some(cluster, NODES, NODES // 10)
    simulated_history.write(history, NODES, EVENTS_OF_A_NODE * NODES, scans=1)
    ours = measure(BIN / "gpucheck", "report", runs=3, cluster=cluster)
    print(f"report: {ours}; target 3.5 s of CPU, 77 MB")
    print(f"report --since 365d: {measure(BIN / 'gpucheck', 'report', '--since', '365d', cluster=cluster)}")
    if sys.argv[1:]:
        with closing(sqlite3.connect(history)) as connection:
            connection.executescript(TO_FORMAT_1)
        old = measure(sys.argv[1], "report", runs=3, cluster=cluster)
        print(f"report of 0.1.0: {old}")
        cpu, memory = ours.cpu_seconds / old.cpu_seconds, ours.megabytes / old.megabytes
        print(f"ours against it: {cpu:.2f} of the CPU time, {memory:.2f} of the memory; target 0.33 of each")
