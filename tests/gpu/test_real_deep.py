"""`gpucheck deep` on a real, idle GPU. benchmarks/gpu.py has the quick level and the planted faults."""

import signal
import subprocess
import time

import pytest

from tests.support.cluster import BIN, wait_until
from tests.support.transcript import gpucheck, nvidia_smi, private_environment, stray_process

pytestmark = [pytest.mark.gpu, pytest.mark.alone]


def test_a_soak_passes():
    report = gpucheck("deep", "--level=full", "--duration=20", "--checks=memory,compute,bandwidth")
    memory = next(iter(report["raw"]["gpus"].values()))["memory"]
    assert report["status"] == "pass" and memory["patterns"] > 2 and memory["held"] > 0


def test_a_busy_gpu_is_refused():
    with stray_process() as stray:
        report = gpucheck("deep", "--checks=memory,compute")
    assert report["status"] == "unknown" and not report["measurements"]
    assert f"busy with process {stray.pid}" in report["findings"][0]["message"]


def test_an_interrupt_frees_the_gpu():
    with private_environment() as env:
        deep = subprocess.Popen([BIN / "gpucheck", "deep", "--checks=compute", "--duration=60"], env=env)
        wait_until(lambda: nvidia_smi("--query-compute-apps=pid"), "the worker")
        time.sleep(2)  # into the matmuls
        deep.send_signal(signal.SIGINT)
        assert deep.wait(10) != 0
    assert nvidia_smi("--query-compute-apps=pid") == ""


def test_training_passes():
    assert gpucheck("deep", "--checks=train")["status"] == "pass"


def test_ingest_reaches_the_gpu_and_leaves_no_file(tmp_path):
    report = gpucheck("deep", "--checks=ingest", f"--path={tmp_path}", "--duration=3")
    assert report["status"] in ("pass", "warn") and len(report["measurements"]) == 8
    assert all(m["value"] > 0 for m in report["measurements"]) and not list(tmp_path.iterdir())
