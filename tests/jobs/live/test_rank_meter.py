"""What a real process is seen to write."""

import os
import subprocess
import sys
import uuid

import pytest

from slurm_gpucheck.jobs.live.node import proc
from slurm_gpucheck.jobs.live.node.rank_meter import RankMeter
from slurm_gpucheck.jobs.live.node.ranks import job_processes, ranks_in

PROGRAM = """
import mmap, pathlib
{earlier}
print(flush=True), input()
{work}
print(flush=True), input()
"""
MAPPED = """
with open("weights", "w+b") as file:
    file.truncate(4 << 20)
    mmap.mmap(file.fileno(), 0).write(bytes(4 << 20))
"""


def bytes_written(work, folder, earlier=""):
    job = uuid.uuid4().hex
    env = {"SLURM_JOB_ID": job, "SLURMD_NODENAME": "n1", "SLURM_STEP_ID": "0", "SLURM_PROCID": "0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-B", "-c", PROGRAM.format(work=work, earlier=earlier)]
    with subprocess.Popen(command, cwd=folder, env=os.environ | env, **pipes) as process:
        process.stdout.readline()
        (rank,) = ranks_in(job_processes(job, "n1"))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("time.monotonic", iter([0.0, 1.0]).__next__)  # so that a rate is a count
            meter = RankMeter(rank, None, proc.Table())
            print(file=process.stdin, flush=True)
            process.stdout.readline()
            sample = meter.sample(None, proc.Table())
        process.kill()
    return sample.write_rate


def test_a_heartbeat_file_counts_by_its_bytes_and_not_by_its_pages(tmp_path):
    assert bytes_written('pathlib.Path("alive").write_text("1")', tmp_path) < 10


def test_a_checkpoint_counts(tmp_path):
    assert bytes_written('pathlib.Path("weights").write_bytes(bytes(4 << 20))', tmp_path) >= 4 << 20


def test_a_checkpoint_through_a_mapped_file_counts(tmp_path):
    if subprocess.check_output(["stat", "-f", "--format=%T", tmp_path], text=True).strip() == "tmpfs":
        pytest.skip("the kernel counts no pages of a tmpfs")
    earlier = 'pathlib.Path("/dev/null").write_bytes(bytes(8 << 20))'
    assert bytes_written(MAPPED, tmp_path, earlier) >= 3 << 20
