"""The whole history of 20,000 simulated nodes in each form: a million events and 1.1 million figures."""

import sys
import tempfile
from pathlib import Path

from benchmarks import simulated_history
from benchmarks.usage import measure
from tests.support.cluster import BIN

NODES, EVENTS_OF_A_NODE = 20_000, 50
API = """
from slurm_gpucheck import api
found = api.stream_history()
assert sum(1 for _ in found.events) + sum(1 for _ in found.measurements) == 2_120_000"""
ALL = BIN / "gpucheck", "history", "--limit", "0"
COMMANDS = {
    "history --json": (*ALL, "--json"),
    "history --csv": (*ALL, "--csv"),
    "history": ALL,
    "api.stream_history": (sys.executable, "-c", API),
}

with tempfile.TemporaryDirectory() as folder:
    simulated_history.write(Path(folder, "history.sqlite"), NODES, EVENTS_OF_A_NODE * NODES, scans=1)
    for name, command in COMMANDS.items():
        print(f"{name}: {measure(*command, env={'GPUCHECK_STATE_DIR': folder})}; target 100 MB")
