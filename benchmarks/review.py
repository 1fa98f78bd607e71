"""`status` and `why` as whole processes, with 4,000 nodes, 400 drained and a million events."""

import subprocess
import sys
from functools import partial
from statistics import median

from benchmarks import simulated_history
from benchmarks.cluster import seconds, started
from tests.support import fleet
from tests.support.cluster import BIN


def measure(node):
    commands = {"sinfo": ["sinfo"]}
    for words in ("status", "status --json", f"why {node}", f"history {node}"):
        commands[words] = [BIN / "gpucheck", *words.split()]
    times = {name: [] for name in commands}
    for _ in range(15):
        for name, command in commands.items():
            times[name].append(seconds(partial(subprocess.check_output, command)))
    for name, own in times.items():
        print(f"{name}: {median(own):.3f} s, {median(own) / median(times['sinfo']):.1f} times sinfo")


if __name__ == "__main__" and sys.argv[1:]:
    measure(sys.argv[1])
elif __name__ == "__main__":
    with started(nodes=1, MC_FAKE_NODES=3999) as cluster:
        drained = fleet.drain_some(cluster, 3999, 400)
        simulated_history.write(cluster.state_dir / "history.sqlite", 3999, 1_000_000, scans=1)
        root = {"PYTHONPATH": sys.path[0]}
        print(cluster.run(sys.executable, "-m", "benchmarks.review", drained[0], env=root))
