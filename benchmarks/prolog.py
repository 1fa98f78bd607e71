"""The whole prolog against its floor, as medians of interleaved runs.

By default on a simulated 8-GPU, 12-NIC node. With --real, on this machine's GPUs, and also many at once.
The config is what `gpucheck learn` gives, so the checks of the host are on.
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
JOB = {"SLURMD_NODENAME": "n1", "SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0"}
AT_ONCE = 32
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


def timed_at_once(command, env):
    """Until the last of them has ended. Each is the prolog of another job."""
    began = time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    running = [
        subprocess.Popen(command, env=env | {"SLURM_JOB_ID": str(100 + job)}, **pipes)
        for job in range(AT_ONCE)
    ]
    said = [process.communicate()[0] for process in running]
    seconds = time.perf_counter() - began
    assert not any(process.returncode for process in running) and b"unknown" not in b"".join(said), said
    return seconds


def installed_prolog(gpucheck, folder):
    """The script that this `gpucheck` installs below the folder."""
    no_slurm = os.environ | {"SLURM_CONF": str(folder / "none")}  # else scontrol would search DNS for one
    subprocess.run([gpucheck, "install", f"--prefix={folder}"], env=no_slurm, capture_output=True, check=True)
    return [next(folder.rglob("prolog"))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--gpucheck", default=BIN / "gpucheck", type=Path, help="that of another release")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        env = JOB | {key: value for key, value in os.environ.items() if key == "LD_LIBRARY_PATH"}
        prolog = installed_prolog(arguments.gpucheck, folder)
        if not arguments.real:
            env |= Machine(folder / "node", build_nvml(folder / "lib")).environment()
        learnt = subprocess.run([arguments.gpucheck, "learn"], env=env, capture_output=True, check=True)
        next(folder.rglob("config.toml")).write_bytes(learnt.stdout)
        floor = [arguments.gpucheck.with_name("python"), "-c", BARE if arguments.real else "import pynvml"]
        times = [(timed(floor, env), timed(prolog, env)) for _ in range(arguments.runs)]
        least, ours = (1000 * median(column) for column in zip(*times, strict=True))
        target = "1.10" if arguments.real else "that of release 0.1.0; see --gpucheck"
        print(f"floor {least:.1f} ms, prolog {ours:.1f} ms, ratio {ours / least:.2f} (target {target})")
        print(f"peak memory {peak_megabytes(prolog, env):.1f} MB")
        if arguments.real:
            seconds = median(timed_at_once(prolog, env) for _ in range(7))
            print(f"{AT_ONCE} at once on {os.cpu_count()} cores: {seconds:.2f} s (target 0.5 s on 16 cores)")


if __name__ == "__main__":
    main()
