"""An ended job: its files, read as its owner, joined with Slurm's record and the hooks' findings."""

import os
import pwd
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from slurm_gpucheck.checks.registry import all_checks
from slurm_gpucheck.config import Config
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.jobs.ended.diagnose import diagnose_ended, diagnose_files
from slurm_gpucheck.jobs.ended.record import cause_of_check
from slurm_gpucheck.slurm.model import JobDetails
from tests.support.job_output import entry, steps, summary, traceback, verdict, watchdog, write_dumps

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to become another user")
NOBODY = pwd.getpwnam("nobody")
LAUNCH_FAILURE = traceback(3, "RuntimeError: CUDA error: an illegal memory access was encountered")
KEY_ERROR = traceback(3, "KeyError: 'x'")


@pytest.fixture
def folder():
    path = Path(tempfile.mkdtemp(dir="/tmp"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


def diagnose(folder, output=None, findings=(), **fields):
    if output is not None:
        (folder / "out").write_text(output)
    job = JobDetails("7", "failed", os.geteuid(), nodes="n[1-2]", start=time.time() - 60, end=time.time())
    job = job._replace(workdir=str(folder), stdout=str(folder / "out"), is_batch=True)._replace(**fields)
    return diagnose_ended(job, findings, config=Config())


def finding(check, status="fail"):
    return [Event(1.0, "n2", Kind.FINDING, "something broke", check, status=status, job="7", actor="hook")]


@pytest.mark.parametrize(
    ("output", "findings", "expected", "suspects"),
    [
        ("", finding("xid"), ("failed", "gpu", []), ["n2"]),
        ("", finding("port-state"), ("failed", "network", []), ["n2"]),
        ("", finding("xid", "warn"), ("failed", "unknown", []), []),
        ("", finding("leftover-process"), ("failed", "unknown", []), []),
        (LAUNCH_FAILURE + summary("n2.example.org", 3, 1), finding("xid"), ("failed", "gpu", [3]), ["n2"]),
        (LAUNCH_FAILURE + summary("n2", 3, 1), [], ("failed", "application", [3]), []),
        ("srun: error: Node failure on n2", [], ("failed", "host", []), ["n2"]),
        ("srun: error: Node failure on n9", [], ("failed", "host", []), []),  # not one of its nodes
        (KEY_ERROR, finding("xid"), ("failed", "application", [3]), []),
        (watchdog(0, 1, 2, 3), finding("off-bus"), ("failed", "gpu", []), ["n2"]),
    ],
)
def test_a_nodes_fault_explains_only_what_it_can(folder, output, findings, expected, suspects):
    diagnosis = diagnose(folder, output, findings)
    assert (verdict(diagnosis), diagnosis.suspect_nodes) == (expected, suspects)
    assert not findings or "something broke" in str(diagnosis.to_json())


@pytest.mark.parametrize("why", ["JOB REQUEUE", "NODE FAILURE"])
def test_an_earlier_runs_failure_is_not_this_runs(folder, why):
    end = f"slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T10:00:00 DUE TO {why} ***\n"
    run = "[rank1]: CUDA error: uncorrectable ECC error encountered\n" + end
    assert verdict(diagnose(folder, run + run + KEY_ERROR, restarts=2)) == ("failed", "application", [3])
    assert verdict(diagnose(folder, run, restarts=1, state="pending")) == ("failed", "gpu", [1])


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ("dcgm-health", "gpu"),
        ("c2c", "gpu"),
        ("file-server", "storage"),
        ("free-space", "storage"),
        ("edac", "host"),
    ],
)
def test_a_check_stands_for_the_part_that_it_reads(check, cause):
    assert cause_of_check(check).value == cause


def test_checks_of_gpus_are_never_taken_for_the_host():
    of_gpus = [name for name, check in all_checks().items() if check.own_gpu]
    assert {name for name in of_gpus if cause_of_check(name).value not in ("gpu", "none")} == set()


@pytest.mark.parametrize(
    ("output", "fields", "expected"),
    [
        (steps(1), {"state": "completed"}, ("healthy", "none", [])),
        (KEY_ERROR + steps(1), {"state": "completed"}, ("healthy", "none", [])),
        (KEY_ERROR, {"state": "completed"}, ("failed", "application", [3])),
        ("", {"state": "completed", "derived_exit_code": 1}, ("failed", "unknown", [])),
        (None, {"state": "completed"}, ("unknown", "unknown", [])),
        (None, {"state": "completed", "stdout": "/dev/null"}, ("healthy", "none", [])),
        (KEY_ERROR + steps(1), {"exit_code": 1}, ("failed", "application", [3])),
        (KEY_ERROR + steps(1), {"state": "timeout"}, ("failed", "application", [])),
        (steps(1), {"state": "cancelled"}, ("unknown", "none", [])),
        (summary("n1", 1, -9), {"state": "out_of_memory"}, ("failed", "application", [1])),
        (watchdog(0, 1), {"state": "node_fail", "failed_node": "n2"}, ("failed", "host", [])),
        (KEY_ERROR, {"state": "pending", "nodes": ""}, ("unknown", "unknown", [])),
        (KEY_ERROR, {"start": 1e9, "end": 1e9 + 60}, ("failed", "unknown", [])),  # a later job's file
    ],
)
def test_slurms_record(folder, output, fields, expected):
    assert verdict(diagnose(folder, output, **fields)) == expected


def test_dumps_are_found_beside_the_job_if_they_are_of_its_time(folder):
    now = {"time_created_ns": time.time_ns()}
    write_dumps(folder, {rank: [entry(11) | now] for rank in range(3)} | {3: []})
    assert verdict(diagnose(folder, watchdog(0))) == ("failed", "application", [3])
    for path in folder.glob("trace_*"):
        os.utime(path, (1e9, 1e9))
    assert verdict(diagnose(folder, watchdog(0))) == ("failed", "unknown", [])


@as_root
def test_root_reads_only_what_the_jobs_owner_may(folder):
    secret = folder / "secret"
    secret.write_text(traceback(1, "KeyError: 'hunter2'"))
    (folder / "out").symlink_to(secret)
    owner = {"uid": NOBODY.pw_uid, "gid": NOBODY.pw_gid}
    assert "hunter2" in str(diagnose(folder, **owner))
    secret.chmod(0o640)
    refused = diagnose(folder, **owner)
    assert "hunter2" not in str(refused) and "Permission denied" in refused.unread[0]


@as_root
def test_root_follows_no_users_link(folder, tmp_path):
    (tmp_path / "secret").write_text(traceback(1, "KeyError: 'hunter2'"))
    (folder / "out").symlink_to(tmp_path / "secret")
    os.lchown(folder / "out", NOBODY.pw_uid, NOBODY.pw_gid)
    for path in (folder, folder / "out"):
        diagnosis = diagnose_files([str(path)], config=Config())
        assert "hunter2" not in str(diagnosis) and "link" in diagnosis.unread[0]


def test_a_fifo_is_not_waited_for_and_keeps_the_job_from_being_healthy(folder):
    os.mkfifo(folder / "out")
    diagnosis = diagnose(folder, state="completed")
    assert diagnosis.state.value == "unknown" and "not a regular file" in diagnosis.unread[0]


def test_a_folders_code_and_data_are_not_output(folder):
    (folder / "train.py").write_text("if 'CUDA out of memory' in text:\n")
    (folder / "weights").write_bytes(bytes(range(256)) * 20 + b"\nKeyError: 1\n")
    (folder / "logs").mkdir()
    (folder / "logs/rank_5.log").write_text(traceback(0, "OSError: No space left on device", ""))
    diagnosis = diagnose_files([str(folder)], config=Config())
    assert (verdict(diagnosis), diagnosis.unread) == (("failed", "storage", [5]), ())
