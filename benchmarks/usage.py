"""What a whole command costs. `python -m benchmarks.usage RUNS COMMAND...` prints it as JSON."""

import compileall
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float  # with those of its children, such as sinfo
    megabytes: float  # at the peak

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} s of CPU, {self.megabytes:.0f} MB"


def measure(*command, runs=1, cluster=None, env=None):
    """The medians. A small process starts the command, as a child's peak memory begins at its parent's."""
    compileall.compile_dir(ROOT / "slurm_gpucheck", quiet=1)  # as pip does
    runner = [sys.executable, "-m", "benchmarks.usage", str(runs), *map(str, command)]
    env = {"PYTHONPATH": str(ROOT), **(env or {})}
    if cluster:
        return Usage(*json.loads(cluster.run(*runner, env=env, timeout=900)))
    return Usage(*json.loads(subprocess.check_output(runner, env=os.environ | env)))


def _run_once(command):
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, f"{command} exited {process.returncode}"
    return Usage(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)


if __name__ == "__main__":
    del os.environ["PYTHONPATH"]  # the command may be another release's
    usages = [_run_once(sys.argv[2:]) for _ in range(int(sys.argv[1]))]
    print(json.dumps([median(figures) for figures in zip(*usages, strict=True)]))
