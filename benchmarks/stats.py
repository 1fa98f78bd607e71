"""`gpucheck stats` as a whole process, with 4,000 nodes and a million events, against one pass of SQLite."""

import resource
import subprocess
import sys
from functools import partial
from statistics import median

from benchmarks.cluster import seconds, started
from tests.support import fleet
from tests.support.cluster import BIN

SCAN = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('SELECT * FROM events').fetchall()"


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(history):
    commands = {"read every row": [sys.executable, "-c", SCAN, history]}
    for words in ("stats --json", "stats --by day --csv"):
        commands[words] = [BIN / "gpucheck", *words.split()]
    times = {name: [] for name in commands}
    for _ in range(3):
        for name, command in commands.items():
            before = processor_seconds()
            wall = seconds(partial(subprocess.check_output, command, stderr=subprocess.DEVNULL))
            times[name].append((wall, processor_seconds() - before))
    for name, own in times.items():
        wall, processor = map(median, zip(*own, strict=True))
        print(f"{name}: {wall:.2f} s, of which {processor:.2f} s on a processor")


if __name__ == "__main__" and sys.argv[1:]:
    measure(sys.argv[1])
elif __name__ == "__main__":
    with started(nodes=1, MC_FAKE_NODES=3999) as cluster:
        fleet.fill(cluster, 3999, 4, events=1_000_000)
        command = sys.executable, "-m", "benchmarks.stats", cluster.state_dir / "history.sqlite"
        print(cluster.run(*command, env={"PYTHONPATH": sys.path[0]}, timeout=900))
