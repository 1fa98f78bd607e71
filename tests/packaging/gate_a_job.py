"""Under the installed package's own Python: its prolog lets a job run, and stops one on a faulty node."""

import os
import subprocess
from pathlib import Path

from slurm_gpucheck.demo.simulated.machine import Machine, build_nvml

FOLDER = Path("/tmp/gate")
machine = Machine(FOLDER / "n1", build_nvml(FOLDER / "lib"), "t4")
exports = "".join(f"export {name}={value}\n" for name, value in machine.environment().items())
(prolog := FOLDER / "prolog").write_text(f"#!/bin/sh\n{exports}exec /etc/slurm-gpucheck/hooks/prolog\n")
prolog.chmod(0o755)
ENV = os.environ | {"MC_DIR": str(FOLDER / "slurm"), "MC_PROLOG": str(prolog), "MC_GPUS": "1"}


def cluster(*words):
    return subprocess.run(["tests/support/minicluster.sh", *words], env=ENV, capture_output=True, text=True)


started = cluster("up", "1")
assert started.returncode == 0, started.stderr
try:
    assert cluster("user", "srun", "--gres=gpu:1", "true").returncode == 0
    machine.change(nvml={"0.ecc_unc_volatile": 2})
    assert cluster("user", "srun", "--gres=gpu:1", "true").returncode != 0
    status = cluster("exec", "/usr/local/bin/gpucheck", "status").stdout
    print(status)
    assert "reset" in status and "GPU0" in status
finally:
    cluster("down")
