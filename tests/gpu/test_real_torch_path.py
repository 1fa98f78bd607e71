"""The GPU checks through PyTorch on a real, idle GPU, as on a node without CuPy."""

import os

import pytest

from tests.support.transcript import gpucheck

pytestmark = [pytest.mark.gpu, pytest.mark.alone]


@pytest.fixture(autouse=True)
def without_cupy(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['cupy'] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def test_a_healthy_gpu_passes():
    report = gpucheck("deep", "--checks=memory,compute,bandwidth", "--duration=3")
    passes = [finding for finding in report["findings"] if finding["status"] == "pass"]
    print(report["raw"])
    assert report["status"] == "pass" and len(passes) == 3
    assert all(finding["message"].endswith("through PyTorch") for finding in passes)
    assert {"bf16", "fp16", "tf32", "fp32", "fp64", "int8"} <= {m["name"] for m in report["measurements"]}


@pytest.mark.parametrize(
    ("fault", "checks", "words"),
    [
        ("bit-flip", "memory", ["1 bad word"]),
        ("wrong-product", "compute", ["wrong bf16 product"]),
        ("bad-copy", "bandwidth", ["to the host and back"]),
        ("slow", "compute,bandwidth", ["is slow: bf16", "is slow: hbm"]),
    ],
)
def test_a_planted_fault_is_caught(fault, checks, words):
    report = gpucheck("deep", f"--checks={checks}", "--duration=0.1", f"--inject={fault}")
    failures = " ".join(finding["message"] for finding in report["findings"] if finding["status"] == "fail")
    assert all(text in failures for text in words)
