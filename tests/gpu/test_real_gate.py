"""The hooks, the sweeper and `configcheck` on a real, idle GPU. Nothing resets it or changes a setting."""

import json
import subprocess
import time

import pytest

from tests.support.cluster import BIN
from tests.support.transcript import gpucheck, nvidia_smi, private_environment, shown, stray_process

pytestmark = [pytest.mark.gpu, pytest.mark.alone]
JOB = ("srun", "--gres=gpu:1", "nvidia-smi", "-L")


@pytest.fixture
def cluster(make_cluster):
    cluster = make_cluster(nodes=1, hardware=None, MC_GPUS=1)
    cluster.config.write_text("")
    return cluster


@pytest.mark.slurm
def test_a_stray_process_drains_the_node_and_a_memory_test_resumes_it(cluster):
    assert shown(cluster, *JOB).returncode == 0
    cluster.wait_for_epilogs()
    with stray_process(cluster):
        assert shown(cluster, *JOB).returncode != 0
        assert "is held by pid" in shown(cluster, "sinfo", "-h", "-o%N %T %E").stdout
    cluster.wait_for_epilogs()
    shown(cluster, BIN / "gpucheck", "sweep", "--once")
    assert "memory_tested" in shown(cluster, BIN / "gpucheck", "why", "n1").stdout
    assert shown(cluster, *JOB).returncode == 0


@pytest.mark.slurm
def test_a_job_gets_a_deep_check_in_the_prologs_bare_environment(cluster):
    spy, report = cluster.folder / "spy", cluster.folder / "report.json"
    spy.write_text(f'#!/bin/sh\n{BIN}/gpucheck "$@" | tee {report}\n')
    spy.chmod(0o755)
    cluster.config.write_text(f'[jobs]\nallow_deep = true\n[sweeper]\ncommand = "{spy}"\n')
    for _ in range(4):  # the first compiles the kernels
        cluster.wait_for_epilogs()
        time.sleep(2)  # Slurm is slow to start a job just after another
        began = time.monotonic()
        assert shown(cluster, "srun", "--gres=gpu:1", "--comment=gpucheck=deep", "true").returncode == 0
        print(f"# {time.monotonic() - began:.2f} s")
    findings = json.loads(report.read_text())["findings"]
    assert {f["check"] for f in findings if f["status"] == "pass"} == {"memory", "compute"}, findings
    cluster.wait_for_epilogs()
    assert not cluster.drained("n1")


def test_the_node_passes_the_profile_that_it_taught():
    with private_environment() as env:
        profile = subprocess.check_output([BIN / "gpucheck", "learn"], env=env, text=True)
    print(profile)
    assert gpucheck("check", config=profile)["status"] == "pass"


@pytest.mark.slurm
def test_configcheck_agrees_with_nvidia_smi(cluster):
    fields = {
        "gpu_model": "name", "driver": "driver_version", "vbios": "vbios_version", "inforom": "inforom.img",
        "persistence": "persistence_mode", "ecc": "ecc.mode.current", "mig": "mig.mode.current",
        "compute_mode": "compute_mode", "gpu_count": "count", "power_limit": "enforced.power.limit",
    }  # fmt: skip
    said = nvidia_smi(f"--query-gpu={','.join(fields.values())}").lower().splitlines()[0].split(", ")
    expected = [{"enabled": "on", "disabled": "off"}.get(value, value) for value in said[:-1]]
    assert "CUDA starts" in shown(cluster, BIN / "gpucheck", "configcheck", "--local").stdout
    for options in (["--local"], []):
        (node,) = json.loads(cluster.gpucheck("configcheck", "--json", *options).stdout)["nodes"]
        assert node["status"] == "pass"
        assert [node["facts"][fact].lower() for fact in fields] == [*expected, f"{float(said[-1]):g}"]
