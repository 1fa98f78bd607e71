"""On a real, idle GPU. Nothing here resets it or changes its settings. `-s` shows the transcripts."""

import json
import os
import subprocess
import sys
import tempfile
import time

import pynvml
import pytest

from tests.support.cluster import BIN, wait_until

pytestmark = [pytest.mark.gpu, pytest.mark.alone]
HOLD_THE_GPU = "import cupy, sys; cupy.cuda.runtime.malloc(1 << 30); print(flush=True); sys.stdin.read()"


def gpucheck(*arguments, config=""):
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/config.toml", "w") as file:
            file.write(config)
        env = os.environ | {"GPUCHECK_CONFIG": file.name, "GPUCHECK_STATE_DIR": folder}
        began = time.monotonic()
        report = json.loads(
            subprocess.run([BIN / "gpucheck", *arguments, "--json"], env=env, stdout=subprocess.PIPE).stdout
        )
    print(f"\n$ gpucheck {' '.join(arguments)}  # {time.monotonic() - began:.1f} s")
    for each in report.get("nodes") or [report]:
        print(each.get("facts", ""), each.get("devices", ""), [f["message"] for f in each["findings"]])
        print([(m["name"], float(f"{m['value']:.4g}"), m["unit"]) for m in each["measurements"]])
    return report


def shown(cluster, *command):
    done = cluster.control("exec", *command, check=False)
    print(
        f"$ {' '.join(map(str, command)).replace(f'{BIN}/', '')}\n{done.stderr}{done.stdout}",
        end="",
        flush=True,
    )
    return done


@pytest.mark.slurm
def test_a_stray_process_drains_the_node_and_a_memory_test_resumes_it(make_cluster):
    cluster = make_cluster(nodes=1, hardware=None, MC_GPUS=1)
    cluster.config.write_text("")
    assert shown(cluster, "srun", "--gres=gpu:1", "nvidia-smi", "-L").returncode == 0
    wait_until(lambda: not cluster.run("squeue", "-h"), "the epilog")
    stray = cluster.start(sys.executable, "-c", HOLD_THE_GPU, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    stray.stdout.readline()
    print("# a stray process holds the GPU")
    assert shown(cluster, "srun", "--gres=gpu:1", "nvidia-smi", "-L").returncode != 0
    assert "is held by pid" in shown(cluster, "sinfo", "-h", "-o%N %T %E").stdout
    stray.communicate()
    print("# it has gone")
    wait_until(lambda: not cluster.run("squeue", "-h"), "the epilog")
    shown(cluster, BIN / "gpucheck", "sweep", "--once")
    assert "memory_tested" in shown(cluster, BIN / "gpucheck", "why", "n1").stdout
    assert not cluster.drained("n1")


@pytest.mark.slurm
def test_nccl_runs_between_two_nodes_that_share_the_gpu(make_cluster):
    cluster = make_cluster(
        nodes=2, hardware=None, hooks=False, MC_GPUS=1, config="[scan]\nnccl_mib = 64\ntimeout_seconds = 30\n"
    )
    done = shown(cluster, BIN / "gpucheck", "scan", "--nodes=n[1-2]", "--checks=nccl,straggler")
    assert done.returncode == 0 and "2 ranks" in done.stdout and "Gloo" not in done.stdout


def test_training_passes():
    assert gpucheck("deep", "--checks=train")["status"] == "pass"


@pytest.mark.slurm
def test_training_notices_a_corrupted_step(make_cluster):
    cluster = make_cluster(nodes=1, hardware=None, hooks=False, MC_GPUS=1)
    done = shown(cluster, BIN / "gpucheck", "scan", "--nodes=n1", "--checks=train", "--inject=corrupt:n1")
    assert done.returncode == 2 and "GPU0 gave two results" in done.stdout


def test_ingest_reaches_the_gpu(tmp_path):
    report = gpucheck(
        "deep",
        "--checks=ingest",
        f"--path={tmp_path}",
        "--duration=2",
        config="[ingest]\nimages = 200\nbatch_large = 4\n",
    )
    assert report["status"] in ("pass", "warn") and len(report["measurements"]) == 8


def test_configcheck_describes_this_machine():
    (node,) = gpucheck("configcheck", "--local")["nodes"]
    pynvml.nvmlInit()
    first = pynvml.nvmlDeviceGetHandleByIndex(0)
    assert node["status"] == "pass" and node["devices"][0]["name"] == pynvml.nvmlDeviceGetName(first)
    assert node["facts"]["driver"] == pynvml.nvmlSystemGetDriverVersion()
    assert pynvml.nvmlDeviceGetVbiosVersion(first) in node["facts"]["vbios"]
