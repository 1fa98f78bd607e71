import shutil
import subprocess

import pytest


@pytest.fixture(autouse=True)
def state_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUCHECK_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def promtool():
    if not shutil.which("promtool"):
        pytest.skip("needs promtool, from Prometheus")

    def run(*arguments, text=None):
        done = subprocess.run(["promtool", *map(str, arguments)], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run
