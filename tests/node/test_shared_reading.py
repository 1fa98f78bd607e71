"""Prologs that start together read the GPUs once, and none gets a reading that is older than itself."""

import fcntl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from slurm_gpucheck.vendors import shared_reading
from tests.support.cluster import wait_until

NO_SLURM = '[slurm]\nbin_dir = "/nowhere"\n'
WAITING = "waiting"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_reading, "node_state_dir", lambda: str(tmp_path))
    return tmp_path


def reading(own, since, skimmed=(), sent=None):
    """What a prolog gets whose own reading would say `own`."""
    sent = [] if sent is None else sent

    def read(send, may_skim):
        send((own, sorted(may_skim)))

    shared_reading.read_or_share(read, sent.append, set(skimmed), since, WAITING)
    return [message for message in sent if message != WAITING]


def test_a_reading_serves_only_those_that_began_before_it(folder):
    before = time.monotonic()
    assert reading("first", before) == [("first", [])]
    assert reading("second", before) == [("first", [])]
    assert reading("third", time.monotonic()) == [("third", [])]


def test_a_reading_that_skimmed_our_gpu_is_not_taken(folder):
    before = time.monotonic()
    reading("first", before, skimmed="bc")
    assert reading("second", before, skimmed="bcd") == [("first", ["b", "c"])]
    assert reading("third", before, skimmed="ac") == [("third", ["a", "c"])]


def test_a_reading_from_another_cgroup_or_boot_is_not_taken(folder, monkeypatch):
    before = time.monotonic()
    reading("first", before)
    monkeypatch.setattr(shared_reading, "_view", lambda: "another")
    assert reading("second", before) == [("second", [])]


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b"i\x01\x00\x00\x00"])
def test_a_damaged_file_is_no_reading(folder, content):
    (folder / "gpu-reading").write_bytes(content)
    assert reading("own", 0) == [("own", [])]


@pytest.mark.parametrize("is_stuck", [False, True])
def test_one_that_has_waited_reads_every_gpu_in_full_even_if_the_other_is_stuck(folder, is_stuck):
    sent = []
    with ThreadPoolExecutor() as pool, open(folder / "gpu-reading.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        waiter = pool.submit(reading, "own", 0, "ab", sent)
        wait_until(lambda: sent, "a sign of life")
        if not is_stuck:
            lock.close()
        assert waiter.result(timeout=30) == [("own", [])]


def test_every_prolog_of_a_burst_sees_the_fault_of_its_own_gpu(make_node):
    node = make_node("t4")
    node.configure(NO_SLURM)
    node.hook("periodic")
    node.change(nvml={"*.retired_pending": 1, "sys.init": "~0.2:0"})

    def prolog(job):
        return node.hook("prolog", SLURM_JOB_ID=str(job), SLURM_JOB_GPUS=str(job % 2)).stdout

    with ThreadPoolExecutor(4) as pool:
        for job, said in enumerate(pool.map(prolog, range(4))):
            assert f"GPU{job % 2} page retirement pending" in said


def test_the_quick_import_gives_the_same_pynvml_and_the_real_modules_on_demand():
    def seen_after(code):
        look = "print(sorted(vars(n)), n.string.digits, n.threading.Event, n.find_library('c'))"
        return subprocess.check_output([sys.executable, "-c", f"{code}; {look}"])

    quick = "from slurm_gpucheck.vendors.nvidia.quick_import import pynvml, sys; n = pynvml()"
    assert seen_after(f"{quick}; assert 'subprocess' not in sys.modules") == seen_after("import pynvml as n")
