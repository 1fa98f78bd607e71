"""Ending the programs that deep checks start."""

import pytest

from slurm_gpucheck.system import process
from tests.support.cluster import wait_until


@pytest.mark.parametrize(("stop_seconds", "tidied"), [(0, False), (30, True)])
def test_a_program_can_be_given_time_to_stop_its_work(tmp_path, stop_seconds, tidied):
    script = f"trap 'touch {tmp_path}/tidied; exit' TERM; touch {tmp_path}/up; sleep 100 & wait"
    with process.Program(["sh", "-c", script], stop_seconds=stop_seconds):
        wait_until((tmp_path / "up").exists, "the program")
    assert (tmp_path / "tidied").exists() is tidied
