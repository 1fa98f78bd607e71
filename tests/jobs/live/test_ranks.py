"""Finding ranks among real processes, which here get Slurm's variables from the test."""

import os
import signal
import subprocess
import sys
import uuid
from contextlib import suppress

import pytest

from slurm_gpucheck.jobs.live.node import proc
from slurm_gpucheck.jobs.live.node.ranks import job_processes, ranks_in
from slurm_gpucheck.jobs.live.samples import Doing
from tests.support.cluster import wait_until

TASK = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "8", "SLURM_PROCID": "5"}


@pytest.fixture
def job():
    job_id, started = uuid.uuid4().hex, []

    def start(script, sleepers=1, **variables):
        """Returns the ranks on n1, as number, size and program, once that many `sleep`s run."""
        own = {"PATH": os.environ["PATH"], "SLURM_JOB_ID": job_id, "SLURMD_NODENAME": "n1"}
        child = subprocess.Popen(["sh", "-c", script], env=own | variables, start_new_session=True)
        started.append(child)

        def has_settled():
            table = proc.Table()
            family = [table.stats[pid] for pid in table.family(child.pid) if pid in table.stats]
            return sum(each.name == "sleep" for each in family) == sleepers and all(
                e.state == "S" for e in family
            )

        wait_until(has_settled, "the processes")
        found = ranks_in(job_processes(job_id, "n1"))
        return sorted((rank.number, rank.world_size, rank.main.stat.name) for rank in found)

    yield start
    for child in started:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def test_a_task_is_found_below_its_wrappers(job):
    assert job("timeout --foreground 600 sh -c 'env -i sleep 600; :'; :", **TASK) == [(5, 8, "sleep")]


@pytest.mark.parametrize(
    ("rank", "size"),
    [("RANK", "WORLD_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE")],
)
def test_a_launchers_children_are_the_ranks_and_their_own_children_are_not(job, rank, size):
    script = f"export {size}=16; {rank}=10 sleep 600 & {rank}=11 sh -c 'sleep 600 & exec sleep 600' & wait"
    assert job(script, sleepers=3, **TASK) == [(10, 16, "sleep"), (11, 16, "sleep")]


def test_another_jobs_or_nodes_processes_are_left_out(job):
    assert job("exec sleep 600", **TASK, SLURMD_NODENAME="n2") == []
    assert job("exec sleep 600", **TASK, SLURM_JOB_ID="other") == []


def test_a_rank_that_is_no_number_falls_back_to_the_task(job):
    assert job("exec sleep 600", **TASK, RANK="first") == [(5, 8, "sleep")]


@pytest.mark.parametrize(
    ("wait", "is_for_a_datagram"),
    [
        ("s = socket(type=SOCK_DGRAM); s.bind(('127.0.0.1', 0)); s.recv(1)", True),
        ("s = socket(AF_UNIX); s.bind(''); s.listen(); s.accept()", False),
    ],
)
def test_a_wait_for_a_datagram_is_no_wait_for_a_connection(wait, is_for_a_datagram):
    with subprocess.Popen([sys.executable, "-c", f"from socket import *; {wait}"]) as child:
        try:
            wait_until(lambda: proc.doing(child.pid) is Doing.ACCEPT, "the wait")
            assert proc.awaits_a_datagram(child.pid) == is_for_a_datagram
        finally:
            child.kill()
