"""Odd arguments and failing outputs give a message, and never a traceback."""

import os
import subprocess

import pytest

from tests.support.cluster import BIN


@pytest.fixture
def shell(tmp_path):
    def run(arguments):
        env = os.environ | {"GPUCHECK_STATE_DIR": str(tmp_path), "GPUCHECK_CONFIG": os.devnull}
        command = ["bash", "-c", f"{BIN}/gpucheck {arguments}"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
        assert "Traceback" not in done.stderr and "Exception ignored" not in done.stderr, done.stderr
        return done

    return run


@pytest.mark.parametrize("arguments", ["--limit 99999999999999999999", "--since 999999999w"])
def test_a_huge_limit_or_span_means_everything(shell, arguments):
    assert shell(f"history {arguments}").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("checks >/dev/full", "No space left on device"),
        ("checks --json >/dev/full", "No space left on device"),
        ("history --limit -1 2>/dev/full", ""),
        ("history --until 9999-01-01", "more than 100 years ahead"),
        (r"history --serial $'\xff'", "cannot be written as utf-8"),
    ],
)
def test_the_cause_is_named(shell, arguments, cause):
    done = shell(arguments)
    assert done.returncode == 3 and cause in done.stderr
