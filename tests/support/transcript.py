"""Running commands for the tests on a real GPU. `pytest -s` shows what an admin would see."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.cluster import BIN

_HOLD_THE_GPU = "import cupy, sys; cupy.cuda.runtime.malloc(1 << 30); print(flush=True); sys.stdin.read()"


@contextmanager
def private_environment(config=""):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.toml").write_text(config)
        yield os.environ | {"GPUCHECK_CONFIG": f"{folder}/config.toml", "GPUCHECK_STATE_DIR": folder}


def gpucheck(*arguments, config=""):
    """With no Slurm. Returns the JSON report."""
    began, command = time.monotonic(), [BIN / "gpucheck", *arguments, "--json"]
    with private_environment(config) as env:
        report = json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE).stdout)
    print(f"\n$ gpucheck {' '.join(arguments)}  # {time.monotonic() - began:.1f} s")
    print(*(f"{finding['status']}: {finding['message']}" for finding in report["findings"]), sep="\n")
    print(", ".join(f"{m['name']} {m['value']:.4g} {m['unit']}" for m in report["measurements"]))
    return report


def shown(cluster, *command):
    done = cluster.control("exec", *command, check=False)
    typed = " ".join(map(str, command)).replace(f"{BIN}/", "")
    print(f"$ {typed}\n{done.stderr}{done.stdout}", end="", flush=True)
    return done


@contextmanager
def stray_process(cluster=None):
    """Holds memory on the GPU, outside any job."""
    command = [sys.executable, "-c", _HOLD_THE_GPU]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with cluster.start(*command, **pipes) if cluster else subprocess.Popen(command, **pipes) as stray:
        assert stray.stdout.readline(), "the stray process did not start"
        print("# a stray process holds the GPU")
        yield stray
    print("# it has gone")


def nvidia_smi(query):
    return subprocess.check_output(["nvidia-smi", query, "--format=csv,noheader,nounits"], text=True).strip()
