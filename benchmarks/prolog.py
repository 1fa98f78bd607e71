"""The whole prolog against its floor, as medians of interleaved runs.

By default on a simulated 8-GPU, 12-NIC node with a learnt profile. With --real, on this machine's GPUs.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from slurm_gpucheck.demo.simulated.machine import Machine, build_nvml

BIN = Path(sys.executable).parent
BARE = """
import pynvml as n
n.nvmlInit()
for index in range(n.nvmlDeviceGetCount()):
    h = n.nvmlDeviceGetHandleByIndex(index)
    n.nvmlDeviceGetTotalEccErrors(h, 1, 0), n.nvmlDeviceGetRemappedRows(h), n.nvmlDeviceGetTemperature(h, 0)
    n.nvmlDeviceGetCurrentClocksThrottleReasons(h), n.nvmlDeviceGetCurrPcieLinkWidth(h)
    n.nvmlDeviceGetComputeRunningProcesses(h), n.nvmlDeviceGetPciInfo(h)
"""


def timed(command, env):
    began = time.perf_counter()
    done = subprocess.run(command, env=env, capture_output=True, check=True)
    assert b"unknown" not in done.stdout + done.stderr, done
    return time.perf_counter() - began


def peak_megabytes(command, env):
    """Of all its processes together. Each is charged its share of the pages that they have in common."""

    def kilobytes(pid):
        try:
            own = int(re.search(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        except (OSError, TypeError):  # it has ended
            return 0
        return own + sum(map(kilobytes, children))

    peak = 0
    for _ in range(10):
        with subprocess.Popen(command, env=env) as process:
            while process.poll() is None:
                peak = max(peak, kilobytes(process.pid))
    return peak * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--runs", type=int, default=60)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        env = {"SLURMD_NODENAME": "n1", "SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0"}
        env |= {key: value for key, value in os.environ.items() if key == "LD_LIBRARY_PATH"}
        no_slurm = os.environ | {"SLURM_CONF": str(folder / "none")}  # else scontrol would search DNS for one
        install = [BIN / "gpucheck", "install", f"--prefix={folder}"]
        subprocess.run(install, env=no_slurm, capture_output=True, check=True)
        prolog = [next(folder.rglob("prolog"))]
        if not arguments.real:
            env |= Machine(folder / "node", build_nvml(folder / "lib")).environment()
            next(folder.rglob("config.toml")).write_bytes(
                subprocess.check_output([BIN / "gpucheck", "learn"], env=env)
            )
        floor = [sys.executable, "-c", BARE if arguments.real else "import pynvml"]
        times = [(timed(floor, env), timed(prolog, env)) for _ in range(arguments.runs)]
        least, ours = (1000 * median(column) for column in zip(*times, strict=True))
        print(f"floor {least:.1f} ms, prolog {ours:.1f} ms, ratio {ours / least:.2f}")
        print(f"peak memory {peak_megabytes(prolog, env):.1f} MB")


if __name__ == "__main__":
    main()
