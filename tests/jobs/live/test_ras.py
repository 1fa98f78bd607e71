"""NCCL RAS: its reports, when it may be asked, and the client against a stand-in server on loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest

from slurm_gpucheck.jobs.live import ras
from slurm_gpucheck.jobs.live.look import Look
from slurm_gpucheck.jobs.live.node import proc, ras_client
from slurm_gpucheck.jobs.live.node.nccl_version import nccl_version
from slurm_gpucheck.jobs.live.node.ranks import Process, Rank
from slurm_gpucheck.jobs.live.ras_step import with_ras
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote.task import Answer
from tests.support.rank_samples import SPINNING_GPU, SYNC, WORKING_GPU, at, job, rank


def text_report(*sections):
    return "NCCL version 2.25.1 compiled with CUDA 12.8\n\nJob summary\n===========\n\n" + "\n\n".join(
        sections
    )


def mismatch(communicator, ahead, behind, count=10):
    process = "-- GPU 0 managed by process {0} on node 10.0.0.1"
    lines = [
        f"#0-{communicator} (ab12) MISMATCH",
        "  Communicator ranks have different AllReduce operation counts",
    ]
    lines.append(f"  {len(ahead)} ranks have launched up to operation {count + 1}")
    lines += [f"  Rank 0 {process.format(pid)}" for pid in ahead]
    lines.append(f"  Rank 1 has launched up to operation {count} {process.format(behind)}")
    return "\n".join(lines)


def test_a_rank_that_waits_in_another_communicator_is_not_behind():
    report = ras.parse(text_report(mismatch(0, [11, 12], behind=13), mismatch(1, [13, 14], behind=15)))
    assert [process.pid for process in report.culprits] == [15]


def test_the_json_that_lacks_a_comma_is_read():
    missing = {"rank": 1, "host": "10.0.0.1", "pid": 77, "nvml_dev": 0, "status": {"unresponsive": True}}
    whole = json.dumps(
        {"nccl_version": "2.28.9", "communicators": [{"ranks": [], "missing_ranks": [missing]}]}
    )
    assert [each.pid for each in ras.parse(whole.replace('0, "status"', '0\n "status"')).missing] == [77]


class RecordingSteps:
    def __init__(self):
        self.asked = []

    def each(self, nodes, task, seconds):
        self.asked += nodes
        return {nodes[0]: Answer(ras.RasReport(behind=(ras.RasProcess("10.0.0.2", 1006),)))}


def asks(version, policy, gpu=SPINNING_GPU, place=SYNC):
    look, steps = Look(job(rank("R", at(place), gpu, nccl_version=version))), RecordingSteps()
    diagnosis = with_ras(look.judged(), look, steps, "1", policy)
    assert [culprit.rank for culprit in diagnosis.culprits] == ([6] if steps.asked else [])
    return bool(steps.asked)


@pytest.mark.parametrize("version", ["2.26.2", "2.27.7", "2.28.9", "2.29.7", "2.30.7", "2.40.1", "unknown"])
def test_a_version_that_a_query_can_crash_is_asked_only_on_request(version):
    assert not asks(version, "safe")
    assert asks(version, "always")


def test_a_safe_version_is_asked_only_about_a_job_that_has_stopped_and_does_not_start():
    assert asks("2.25.1", "safe")
    assert not asks("2.25.1", "never")
    assert not asks("2.23.4", "always")  # it has no RAS
    assert not asks("2.25.1", "always", gpu=WORKING_GPU)
    assert not asks("2.25.1", "always", place=("init_process_group (torch/distributed/c10d.py:1)",))


def test_the_version_comes_from_the_library_or_its_wheel(tmp_path):
    library = f"{tmp_path}/nvidia/nccl/lib/libnccl.so.2"
    assert nccl_version(os.getpid(), ["/usr/lib/libnccl.so.2.25.1"]) == "2.25.1"
    assert nccl_version(os.getpid(), ["/usr/lib/libc.so.6"]) == ""
    assert nccl_version(os.getpid(), [library]) == "unknown"
    (tmp_path / "nvidia_nccl_cu13-2.28.9.dist-info").mkdir()
    assert nccl_version(os.getpid(), [library]) == "2.28.9"


@contextmanager
def stand_in(*reports):
    """Listens in this process, which stands for the job's rank. A report of None is never sent."""
    heard = []

    def serve():
        for report in reports:
            with suppress(OSError), server.accept()[0] as client, client.makefile() as lines:
                for line in lines:
                    heard.append(line.strip())
                    if "STATUS" not in line:
                        client.sendall(b"OK\n" if "TIMEOUT" in line else b"SERVER PROTOCOL 2\n")
                    elif report:
                        client.sendall(report.encode())
                        break

    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1], heard


def ranks_with(address, pid=None):
    process = Process(pid or os.getpid(), proc.stat(os.getpid()), {"NCCL_RAS_ADDR": address})
    return [Rank(0, 0, "world", 1, process, process)]


@pytest.mark.parametrize(("second_count", "pids"), [(10, [13]), (55, [])])
def test_a_mismatch_counts_only_if_a_second_query_finds_it_unchanged(second_count, pids):
    reports = [text_report(mismatch(0, [11, 12], 13, count)) for count in (10, second_count)]
    with stand_in(*reports) as (port, _):
        report = ras_client.ask_twice(ranks_with(f"localhost:{port}"), 20)
    assert [process.pid for process in report.culprits] == pids


def test_a_server_that_never_answers_meets_the_deadline():
    with stand_in(None) as (port, _), pytest.raises(GpucheckError, match="no answer in time"):
        ras_client.ask_twice(ranks_with(f"localhost:{port}"), 0.5)


def test_the_address_is_the_ranks_own_socket_whatever_host_the_job_names():
    with stand_in() as (port, _):
        assert ras_client.own_address(ranks_with(f"127.0.0.2:{port}")) == ("127.0.0.1", port)


def test_another_jobs_server_is_never_asked():
    program = (
        "import socket, sys; s = socket.create_server(('127.0.0.1', int(sys.argv[1])), reuse_port=True); "
        "print(flush=True); sys.stdin.read()"
    )
    with stand_in(text_report()) as (port, heard):
        address, pipes = f"localhost:{port}", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", program, str(port)], **pipes) as other:
            other.stdout.readline()
            with pytest.raises(GpucheckError, match="another job listens"):
                ras_client.ask_twice(ranks_with(address), 1)
        with pytest.raises(GpucheckError, match="no rank of the job listens"):
            ras_client.ask_twice(ranks_with(address, other.pid), 1)
    assert not heard
