"""This release's prolog against another's on eight GPUs, as medians of interleaved runs.

The node comes from a fault rig: a program that, given `--make DIR`, writes a simulated node there and prints
its environment. With RIG_NVML_SLOW set, its NVML calls take as long as they did on a real H100.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.prolog import BIN, JOB, installed_prolog, timed

SLOW_NVML = {"RIG_NVML_SLOW": "1"}
ALL_GPUS = {"SLURM_JOB_GPUS": "0,1,2,3,4,5,6,7"}
ONE_GPU = {"SLURM_JOB_GPUS": "0"}
CASES = (  # the targets are against release 0.1.0
    ("a job on 8 of 8 GPUs", ALL_GPUS | SLOW_NVML, 0.8),
    ("a job on 1 of 8 GPUs", ONE_GPU | SLOW_NVML, 0.5),
    ("a job on 1 of 8 GPUs, and NVML takes no time", ONE_GPU, 1.0),
)


def rig_node(rig, folder):
    """The environment of a healthy node. Each release keeps its own config and state."""
    exports = subprocess.check_output([sys.executable, rig, "--make", folder], text=True)
    env = dict(word.split("=", 1) for word in shlex.split(exports) if "=" in word)
    del env["GPUCHECK_CONFIG"], env["GPUCHECK_STATE_DIR"]
    return env | JOB


def learnt_prolog(gpucheck, folder, env):
    prolog = installed_prolog(gpucheck, folder)
    learnt = subprocess.run([gpucheck, "learn"], env=env, capture_output=True, check=True)
    next(folder.rglob("config.toml")).write_bytes(learnt.stdout)
    return prolog


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpucheck", type=Path, help="the other release's `gpucheck`")
    parser.add_argument("rig", type=Path)
    parser.add_argument("--runs", type=int, default=40)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        env = rig_node(arguments.rig, folder / "node")
        other = learnt_prolog(arguments.gpucheck, folder / "other", env)
        this = learnt_prolog(BIN / "gpucheck", folder / "this", env)
        for case, variables, target in CASES:
            job = env | variables
            times = [(timed(other, job), timed(this, job)) for _ in range(arguments.runs)]
            theirs, ours = (1000 * median(column) for column in zip(*times, strict=True))
            print(
                f"{case}: {ours:.0f} ms against {theirs:.0f} ms, ratio {ours / theirs:.2f} (target {target})"
            )


if __name__ == "__main__":
    main()
