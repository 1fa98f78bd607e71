"""Which failed jobs make their epilog wait for the sweeper."""

import os
import time

import pytest

from slurm_gpucheck.config import Config
from slurm_gpucheck.hook.failed_job import seconds_to_wait
from tests.support.job_output import lost_peer, steps, traceback, watchdog

ECC = traceback(3, "RuntimeError: CUDA error: uncorrectable ECC error encountered")


@pytest.fixture
def wait(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUCHECK_STATE_DIR", str(tmp_path / "state"))

    def after(text, name="slurm-42.out", tables=None, seconds_left=24, **variables):
        (tmp_path / name).write_text(text)
        own = {"ID": 42, "UID": os.getuid(), "USER": "ann", "WORK_DIR": tmp_path, "STDIN": os.devnull}
        environ = {f"SLURM_JOB_{key}": str(value) for key, value in (own | variables).items()}
        return round(seconds_to_wait(Config(tables or {}), environ, time.monotonic() + seconds_left))

    return after


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (steps(0, 100_000) + ECC, 12),
        (watchdog(0, 1, 2), 12),
        (lost_peer(1), 12),
        (traceback(0, "KeyError: 7") + lost_peer(1), 0),
        (traceback(0, "OSError: [Errno 28] No space left on device"), 0),
        ("srun: error: n1: task 0: Exited with exit code 1\n", 0),
        (ECC + steps(0, 100_000), 0),
    ],
    ids=["hardware", "timeout", "lost peer", "own error", "full disk", "no message", "long ago"],
)
def test_only_a_failure_that_may_be_the_nodes_is_waited_for(wait, text, seconds):
    assert wait(text) == seconds


@pytest.mark.parametrize(
    ("submitted", "name", "seconds"),
    [
        ({}, "slurm-40_2.out", 12),
        ({}, "slurm-43.out", 0),
        ({"STDOUT": "%x-%5j.%u"}, "train-00042.ann", 12),
        ({"STDOUT": "[a]%%.txt"}, "[a]%.txt", 12),
        ({"STDOUT": "[a].txt"}, "a.txt", 0),
        ({"STDOUT": os.devnull, "STDERR": "%j.err"}, "42.err", 12),
    ],
)
def test_the_output_is_found_by_the_name_that_was_submitted(wait, submitted, name, seconds):
    assert wait(ECC, name, **submitted) == seconds


@pytest.mark.parametrize("tables", [{"mode": "observe"}, {"watch": {"failed_jobs": False}}])
def test_nothing_waits_for_a_sweeper_that_would_not_act(wait, tables):
    assert wait(ECC, tables=tables) == 0


def test_the_wait_ends_before_the_hooks_deadline(wait):
    assert wait(ECC, tables={"sweeper": {"interval_seconds": 60}}, seconds_left=1000) == 128
    assert wait(ECC, tables={"sweeper": {"interval_seconds": 60}}) <= 20


@pytest.mark.parametrize(("users", "seconds"), [((7, 8, 7), [0, 0, 12]), ((7, 7, 7), [0, 0, 0])])
def test_quick_failures_of_different_users_are_waited_for(wait, users, seconds):
    assert [wait("", UID=uid) for uid in users] == seconds
