"""The first failure in a job's output, and look-alikes with another verdict."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_gpucheck.config import Config
from slurm_gpucheck.jobs import page
from slurm_gpucheck.jobs.ended import files
from slurm_gpucheck.jobs.ended.diagnose import diagnose_files
from slurm_gpucheck.jobs.ended.gather import Gathered
from slurm_gpucheck.jobs.ended.log_reader import LogReader
from slurm_gpucheck.jobs.ended.signatures import Signatures
from slurm_gpucheck.jobs.ended.verdict import judge
from tests.support.job_output import (
    counts,
    lost_peer,
    nccl,
    retries_exceeded,
    steps,
    summary,
    traceback,
    verdict,
    watchdog,
)

SIGNATURES = Signatures(Config())
READER = LogReader(SIGNATURES)
KEY_ERROR = "KeyError: 'labels'"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 1 has a total capacity"
PEER_ACCESS = "RuntimeError: CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error"
TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T10:00:00 DUE TO TIME LIMIT ***\n"
CANCELLED = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-05T10:00:00 ***\n"
CHAIN = "\nDuring handling of the above exception, another exception occurred:\n\n"
JAX_VICTIM = "Terminating process because the JAX distributed service detected fatal errors.\n"
NO_COMMAND = "/var/spool/slurmd/job7/slurm_script: line 3: module: command not found\n"
NO_GPU = traceback(9, "RuntimeError: No CUDA GPUs are available")
BAD_READ = "[rank3]: OSError: [Errno 5] Input/output error\n"
NOBODY = ("failed", "unknown", [])
NO_FAILURE = ("unknown", "unknown", [])


def diagnose(*texts):
    logs = {number: READER.read([text.encode()], number) for number, text in enumerate(texts)}
    return judge(Gathered(logs), SIGNATURES)


def own(*ranks):
    return "failed", "application", list(ranks)


def exits(code, *tasks):
    return "".join(f"srun: error: n{task}: task {task}: Exited with exit code {code}\n" for task in tasks)


CASES = {
    "a victim prints first and is torchrun's root cause": (
        lost_peer(0) + traceback(3, KEY_ERROR) + summary("n1", 0, 1) + summary("n2", 3, 1, second=1),
        own(3),
    ),
    "a victim wraps the lost peer in an error of its own": (
        lost_peer(1) + traceback(1, "RuntimeError: training stopped") + traceback(2, KEY_ERROR),
        own(2),
    ),
    "the same with no labels": (lost_peer(0, "") + CHAIN + traceback(0, "ValueError: no loss", ""), NOBODY),
    "two ranks fail alike": (traceback(1, OOM) + traceback(6, OOM) + lost_peer(0), own(1, 6)),
    "ranks write into one line": (f"[rank0]: step 9 lo[rank2]: {KEY_ERROR}[rank1]:   File\n", own(2)),
    "hardware outweighs the peers' errors before it": (
        traceback(1, PEER_ACCESS) + traceback(5, ECC),
        ("failed", "gpu", [5]),
    ),
    "an error that spreads names no rank": (
        traceback(1, PEER_ACCESS) + traceback(2, PEER_ACCESS),
        ("failed", "gpu", []),
    ),
    "a dead peer is no fault of the network": (
        retries_exceeded("n1", "n2") + traceback(9, KEY_ERROR),
        own(9),
    ),
    "a killed rank, found late": (
        lost_peer(0) + summary("n1", 0, 1) + summary("n2", 2, -9, {3: -15}),
        own(2),
    ),
    "a rank that torchrun had to kill": (traceback(0, KEY_ERROR) + summary("n1", 0, 1, {1: -9}), own(0)),
    "a crash of a rank that had already failed": (traceback(1, OOM) + summary("n1", 1, -11), own(1)),
    "an unlabelled traceback and torchrun's summary": (
        traceback(0, KEY_ERROR, "") + summary("n2", 3, 1, {2: -15}),
        own(3),
    ),
    "a traceback that only the summary quotes": (
        summary("n2", 3, 1) + "  traceback : Traceback (most recent call last):\n  " + KEY_ERROR,
        own(3),
    ),
    "two nodes' first exits in one second": (summary("n1", 0, -6) + summary("n2", 2, -6), NOBODY),
    "two nodes' first exits apart": (
        summary("n1", 0, -6, second=9) + summary("n2", 2, -6),
        ("failed", "unknown", [2]),
    ),
    "srun's label is the rank": (traceback(0, KEY_ERROR, " 5: ") + lost_peer(0, " 0: "), own(5)),
    "srun's label is a launcher": (traceback(0, KEY_ERROR, "1: [default1]:"), own()),
    "srun's label and a local rank": (
        traceback(0, KEY_ERROR, "1: [default1]:") + summary("n2", 3, 1, label="1: "),
        own(3),
    ),
    "srun reports a killed task": (
        traceback(0, "ConnectionResetError: [Errno 104]", "")
        + "srun: error: n1: task 0: Exited with exit code 1\n"
        "srun: error: n2: task 2: Killed\n",
        own(2),
    ),
    "srun kills the other tasks": (
        "srun: error: n1: task 1: Segmentation fault (core dumped)\nsrun: Terminating StepId=7.0\n"
        + CANCELLED
        + "srun: error: n2: tasks 2-3: Killed\n",
        own(1),
    ),
    "Open MPI": (
        "mpirun noticed that process rank 7 with PID 0 on node n4 exited on signal 11 (Segm).",
        own(7),
    ),
    "MPI_Abort": ("MPI_ABORT was invoked on rank 4 in communicator MPI_COMM_WORLD", own(4)),
    "Open MPI's tags": (traceback(0, OOM, "[1,12]<stderr>:"), own(12)),
    "Intel MPI kills the others": (
        "=   RANK 0 PID 5 RUNNING AT n1\n=   KILLED BY SIGNAL: 9 (Killed)\n"
        "=   RANK 1 PID 6 RUNNING AT n1\n=   KILLED BY SIGNAL: 11 (Segmentation fault)\n",
        own(1),
    ),
    "DeepSpeed's command is not the failed rank's": (
        "[launch.py:315] Killing subprocess 5\n['--local_rank=7'] exits with return code = -9",
        own(),
    ),
    "NCCL's own lines give the rank": (
        nccl("n2", "NCCL INFO comm 0xab rank 9 nranks 16 cudaDev 1 nvmlDev 1 busId 5 - Init COMPLETE", 77, 1)
        + nccl("n2", "NCCL INFO comm 0xac rank 1 nranks 2 cudaDev 1 nvmlDev 1 busId 5 - Init COMPLETE", 77, 1)
        + nccl("n2", "NCCL WARN Cuda failure 'uncorrectable ECC error encountered'", 77, 1),
        ("failed", "gpu", [9]),
    ),
    "a rank within a group is not global": (f"[PG 3 Rank 1] watchdog: {ECC}", ("failed", "gpu", [])),
    "one rank of a whole log is silent": (
        watchdog(0, 1, 3) + summary("n1", 0, -6),
        ("failed", "unknown", [2]),
    ),
    "a gap in an excerpt is no silence": (watchdog(0, 1, 3), NOBODY),
    "half of the ranks are silent": (watchdog(0, 1) + summary("n2", 1, -6, {2: -15, 3: -15}), NOBODY),
    "all ranks time out": (watchdog(0, 1, 2, 3) + summary("n1", 0, -6), NOBODY),
    "a rank says that it launched less": (watchdog(0, 1) + counts(2, 11, 10) + counts(3, 10, 10), own(3)),
    "counts of different groups do not compare": (
        watchdog(0, 1, 2) + counts(3, 4, 4, "2 PG GUID 9(tp)"),
        ("failed", "unknown", [3]),
    ),
    "a rank calls another collective": (watchdog(0, 1, 3) + watchdog(2, operation="BROADCAST"), own(2)),
    "errors in the cleanup after a timeout": (
        watchdog(0, 1) + traceback(0, "FileNotFoundError: x", ""),
        NOBODY,
    ),
    "a monitored barrier": (
        traceback(0, "RuntimeError: [Rank 0]: Ranks 1, 3 failed to pass monitoredBarrier in 9 ms"),
        ("failed", "unknown", [1, 3]),
    ),
    "an error that the job outlived": (traceback(2, OOM) + steps(1), NO_FAILURE),
    "and then a hang": (traceback(2, OOM) + steps(1) + watchdog(0, 1, 2, 3), NOBODY),
    "and then its end": (traceback(2, OOM) + steps(1) + "Training complete.\n", ("healthy", "none", [])),
    "a restart, then another failure": (
        traceback(1, ECC) + summary("n1", 1, 1) + steps(1) + traceback(0, KEY_ERROR) + summary("n1", 0, 1),
        own(0),
    ),
    "buffered steps after the traceback": (traceback(1, KEY_ERROR) + steps(1) + summary("n1", 1, 1), own(1)),
    "a script says finished whatever happened": (traceback(1, KEY_ERROR) + "Training finished\n", own(1)),
    "errors that are handled or only quoted": (
        "WARNING: CUDA out of memory, retrying with a smaller batch\nUncorrectable ECC: 0\n"
        "UserWarning: No space left on device may follow\n    raise ValueError('x')\ntest error: 0.1\n"
        + nccl("n1", "NCCL INFO Call to connect returned Connection refused"),
        NO_FAILURE,
    ),
    "the time limit": (steps(1) + TIME_LIMIT + lost_peer(1) + traceback(0, "RuntimeError: x"), own()),
    "a failure, then the time limit": (traceback(1, ECC) + TIME_LIMIT, ("failed", "gpu", [1])),
    "cancelled by a person": (
        steps(1) + CANCELLED + "srun: error: n1: task 0: Killed\n",
        ("unknown", "none", []),
    ),
    "a full /dev/shm is not storage": (traceback(1, "OSError: /dev/shm/x: No space left on device"), own(1)),
    "a quota": (traceback(0, "OSError: [Errno 122] Disk quota exceeded"), ("failed", "storage", [0])),
    "an exception that Python ignored": (
        "Exception ignored in: <function __del__>\n" + traceback(0, "AttributeError: x", ""),
        NO_FAILURE,
    ),
    "a true error after an ignored one": (
        "Exception ignored in: <function __del__>\n"
        + traceback(0, "AttributeError: x", "")
        + f"[rank1]: {OOM}",
        own(1),
    ),
    "no process outlives an ECC error": (traceback(2, ECC) + steps(1), ("failed", "gpu", [2])),
    "an exception of another name": (traceback(2, "torch._dynamo.exc.BackendCompilerFailed: x"), own(2)),
    "hosts with odd names": (
        "Node failure on n[1-,]\nNode failure on ...\nNode failure on 9",
        ("failed", "host", []),
    ),
    "a victim's unknown words are not the same error": (
        traceback(3, "RuntimeError: shapes differ") + traceback(0, "RuntimeError: the ring broke"),
        own(3),
    ),
    "the origin of a GPU error outweighs its echo": (
        traceback(0, PEER_ACCESS) + traceback(3, "RuntimeError: CUDA error: unspecified launch failure"),
        ("failed", "gpu", [3]),
    ),
    "every rank quotes the one whose checkpoint failed": (
        "".join(
            traceback(rank, "OSError: No space left on device").replace("last):", "last): (RANK 2)")
            for rank in range(4)
        ),
        ("failed", "storage", [2]),
    ),
    "a gap among many ranks is silence": (watchdog(0, 1, 2, 3, 4, 6, 7), ("failed", "unknown", [5])),
    "JAX names the task that it lost": (
        "UNAVAILABLE: Task 2 heartbeat timeout.\n" + JAX_VICTIM + exits(134, 0, 1),
        ("failed", "unknown", [2]),
    ),
    "JAX names the tasks that did not shut down": (
        "DEADLINE_EXCEEDED: Barrier timed out. Some timed out task names:\n"
        "/job:jax_worker/replica:0/task:1\n",
        NOBODY,
    ),
    "JAX names none": (JAX_VICTIM + exits(134, 0), NOBODY),
    "Horovod's victims print first": (
        "[1,0]<stderr>:HorovodInternalError: Horovod has been shut down.\n"
        + traceback(2, KEY_ERROR, "[1,2]<stderr>:"),
        own(2),
    ),
    "mpirun wraps its report": (
        "prterun noticed that process rank 5 with PID 12 on node n4 exited on\n"
        "signal 11 (Segmentation fault).\n",
        own(5),
    ),
    "srun's order singles out no task": (traceback(0, KEY_ERROR, "") * 3 + exits(1, 2, 0, 1), own()),
    "srun reports one task": (traceback(0, KEY_ERROR, "") + exits(1, 2), own(2)),
    "ranks that print one NCCL error alike": (
        "".join(traceback(rank, "DistBackendError: it failed") for rank in range(3)) + summary("n1", 2, 1),
        NOBODY,
    ),
    "a script checks for ECC errors": (
        "Checking for uncorrectable ECC errors\nuncorrectable ECC errors: none\n" + traceback(1, KEY_ERROR),
        own(1),
    ),
    "a model writes of an ECC error": (f"sample: {ECC}.\n" + steps(1), NO_FAILURE),
    "steps by another name": (
        BAD_READ + steps(1).replace("step ", "global_step=") + traceback(1, KEY_ERROR),
        own(1),
    ),
    "no steps by any name": (BAD_READ + steps(1).replace("step ", "max_step="), ("failed", "storage", [3])),
    "a logger that writes JSON": (f'{{"rank": 4, "local_rank": 0, "text": "{ECC}"}}', ("failed", "gpu", [4])),
    "a local rank in JSON": (f'{{"local_rank": 4, "text": "{ECC}"}}', ("failed", "gpu", [])),
    "a fabric's I/O error is not storage": (
        "MPIDI_OFI_handle_cq_error(1062): OFI poll failed (Input/output error - UNDELIVERABLE)",
        ("failed", "network", []),
    ),
    "no GPU": (NO_GPU, own(9)),
    "no GPU, as the driver is not ready": (
        "UserWarning: CUDA initialization: Unexpected error from cudaGetDeviceCount(). Error 802\n" + NO_GPU,
        ("failed", "gpu", [9]),
    ),
    "a wrong argument": ("train.py: error: unrecognized arguments: --rate\n" + exits(2, 0, 1), own()),
    "a panic": ("thread 'main' panicked at src/main.rs:5:5:\n" + exits(101, 3), own(3)),
    "a script ends in an error": (NO_COMMAND, own()),
    "its tasks end in it": (NO_COMMAND + exits(127, *range(40)), own()),
    "a script goes on after an error": (NO_COMMAND + "reading a shard\n" * 100, NO_FAILURE),
    "and then its ranks time out": (NO_COMMAND + watchdog(0, 1), NOBODY),
    "nothing": ("", NO_FAILURE),
}


@pytest.mark.parametrize("case", CASES)
def test_verdict(case):
    text, expected = CASES[case]
    assert verdict(diagnose(text)) == expected


def test_each_rank_may_have_its_own_file():
    assert verdict(diagnose(lost_peer(0), steps(1) + traceback(1, KEY_ERROR), lost_peer(2))) == own(1)


def test_a_fault_of_the_job_makes_no_node_a_suspect_and_one_of_a_gpu_does():
    assert diagnose(traceback(3, KEY_ERROR) + summary("n2", 3, 1)).suspect_nodes == []
    assert diagnose(traceback(3, ECC) + summary("n1", 0, 1) + summary("n2", 3, 1)).suspect_nodes == ["n2"]


def test_slurm_names_the_failed_node_and_not_the_one_that_prints():
    ending = (
        "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-05 DUE TO NODE FAILURE, SEE LOG ***\n"
    )
    assert diagnose(ending).suspect_nodes == []
    assert diagnose(ending + "srun: error: Node failure on n4\n").suspect_nodes == ["n4"]


def test_the_end_that_failed_transfers_share_is_the_suspect():
    address = nccl("n9", "NCCL INFO Bootstrap : Using ib0:192.0.2.9<0>")
    one = retries_exceeded("n1", "192.0.2.9") + retries_exceeded("n1", "192.0.2.9", status=5)
    assert diagnose(address + one).suspect_nodes == ["n1", "n9"]
    assert diagnose(address + one + retries_exceeded("n2", "192.0.2.9")).suspect_nodes == ["n9"]
    assert diagnose(one + retries_exceeded("n2", "192.0.2.9")).suspect_nodes == []


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "latin-1": lambda text: f"caf\xe9\n{text}".encode("latin-1"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "colours": lambda text: "".join(f"\x1b[31m{line}\x1b[0m\n" for line in text.splitlines()).encode(),
    "a hole of zeros": lambda text: bytes(9000) + text.encode(),
    "after a line of megabytes": lambda text: b"x" * 3 * files.BLOCK_BYTES + b"\n" + text.encode(),
    "across two blocks": lambda text: b".\n" * (files.BLOCK_BYTES // 2 - 60) + text.encode(),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_log_reads_the_same_however_it_was_saved(way, tmp_path):
    (tmp_path / "job.log").write_bytes(SAVED_AS[way](traceback(3, KEY_ERROR) + summary("n2", 3, 1)))
    diagnosis = diagnose_files([str(tmp_path)], config=Config())
    assert (verdict(diagnosis), diagnosis.culprits[0].node) == (own(3), "n2")


def test_a_flood_of_one_kind_hides_neither_another_kind_nor_the_last_of_its_own():
    flood = (b"[rank0]: ValueError: bad sample\n" + steps(1, 5).encode()) * 3000
    with_ecc = READER.read([flood] * 4 + [traceback(4, ECC).encode()] + [b"\n"] * 3, 0)
    assert with_ecc.skipped == ["exception"]
    assert verdict(judge(Gathered({0: with_ecc}), SIGNATURES)) == ("failed", "gpu", [4])
    log = READER.read([flood] * 4 + [b"\n", traceback(5, KEY_ERROR).encode()], 0)
    assert verdict(judge(Gathered({0: log}), SIGNATURES)) == own(5)


LINES = sorted({line for text, _ in CASES.values() for line in text.splitlines()})


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(LINES), st.integers(0, 250), st.sampled_from(["\n", "\n", ""]))))
def test_any_jumble_of_cut_lines_gets_an_answer(pieces):
    diagnosis = diagnose("".join(line[:length] + end for line, length, end in pieces))
    assert diagnosis.summary and page.render(diagnosis)
    assert diagnosis.state.value == "failed" or not diagnosis.culprits
