"""`gpucheck stats` as a whole process, with 4,000 nodes and a million events, against one pass of SQLite."""

import sys

from benchmarks import simulated_history
from benchmarks.cluster import started
from benchmarks.usage import measure
from tests.support.cluster import BIN

SCAN = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('SELECT * FROM events').fetchall()"
# The sweeper writes five events or more for an outage. Two are the fewest, and give the most outages.
KINDS = {"200,000 outages": simulated_history.EVENTS_OF_AN_OUTAGE, "500,000 outages": ("drained", "resumed")}

with started(nodes=1, MC_FAKE_NODES=3999) as cluster:
    history = cluster.state_dir / "history.sqlite"
    for name, kinds in KINDS.items():
        history.unlink(missing_ok=True)
        simulated_history.write(history, 3999, 1_000_000, kinds)
        print(f"{name}:\n  fetching every row: {measure(sys.executable, '-c', SCAN, history)}")
        whole = measure(BIN / "gpucheck", "stats", runs=5, cluster=cluster)
        print(f"  stats: {whole}; target 1 s")
        by_day = measure(BIN / "gpucheck", "stats", "--by", "day", runs=3, cluster=cluster)
        print(f"  stats --by day: {by_day}")
