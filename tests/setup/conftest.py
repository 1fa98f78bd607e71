import json
import os
import subprocess

import pytest

from tests.support.cluster import BIN


@pytest.fixture
def install(tmp_path):
    """Runs `gpucheck install` with no Slurm to ask."""

    def run(*options, prefix=tmp_path / "prefix"):
        env = os.environ | {"SLURM_CONF": str(tmp_path / "slurm.conf")}
        command = [BIN / "gpucheck", "install", "--json", "--prefix", prefix, *options]
        return json.loads(subprocess.run(command, env=env, capture_output=True, text=True).stdout)

    return run
