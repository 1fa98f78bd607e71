"""The judge on simulated samples: each fault beside the look-alike that has the opposite verdict."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_gpucheck.jobs.live.judge import judge
from slurm_gpucheck.jobs.live.ras import RasProcess, RasReport
from slurm_gpucheck.jobs.live.running import with_drains
from slurm_gpucheck.jobs.live.samples import DeviceEvent, Doing
from slurm_gpucheck.model.reason import Reason
from tests.support.rank_samples import (
    ALL_REDUCE,
    IDLE_GPU,
    LOADER,
    SPINNING_GPU,
    STARVED_GPU,
    SYNC,
    WORKING_GPU,
    at,
    job,
    rank,
)

SAVE = ("save_checkpoint (train.py:70)", "main (train.py:60)")
COMPILE = ("_compile (torch/_dynamo/convert_frame.py:900)", "main (train.py:50)")
START = ("init_process_group (torch/distributed/distributed_c10d.py:1700)", "main (train.py:10)")
BARRIER = ("barrier (torch/distributed/distributed_c10d.py:4800)", "main (train.py:66)")
QUEUE = ("wait (python3.11/threading.py:327)", "__next__ (torch/utils/data/dataloader.py:700)", *SYNC)

BACKWARD = ("_engine_run_backward (torch/autograd/graph.py:800)", "main (train.py:55)")
EVENT = ("wait (python3.11/threading.py:327)", *LOADER)

TRAINS = rank("R", at(SYNC, 0.95, LOADER, 0.05), WORKING_GPU)
NCCL_WAITS = rank("R", at(SYNC), SPINNING_GPU)
NCCL_STARVES = rank("R", at(SYNC, 0.98, LOADER, 0.02), STARVED_GPU)
GLOO_WAITS = rank("l", at(ALL_REDUCE))
SOCKET_WAITS = rank("n")
MPI_SPINS = rank("R", is_mpi=True)
SLEEPS = rank("t", at(LOADER))
SLEEPS_BESIDE_GPU = rank("t", at(LOADER), IDLE_GPU)
COMPUTES = rank("R", at(LOADER), IDLE_GPU, holds_gil=True)
STUCK_ON_NFS = rank("D", at(SAVE), IDLE_GPU, kernel_wait="rpc_wait_bit_killable")
XID_79 = {"n2": (DeviceEvent("GPU 1", "logged Xid 79", 1),)}


def with_gpu(usual, **figures):
    return usual[0], replace(usual[1], **figures)


# Name: the samples, then the state, the cause and the ranks that must come out.
CASES = {
    "works": (job(TRAINS), "healthy none"),
    "sleeps under NCCL": (job(NCCL_WAITS, {5: SLEEPS_BESIDE_GPU}), "hung application 5"),
    "sleeps under Gloo": (job(GLOO_WAITS, {0: SLEEPS}), "hung application 0"),
    "sleeps under sockets, no Python": (job(SOCKET_WAITS, {3: rank("t")}), "hung application 3"),
    "sleeps under MPI": (job(MPI_SPINS, {6: rank("t", is_mpi=True)}), "hung application 6"),
    "sleeps while its own GPU spins": (
        job(NCCL_WAITS, {5: rank("t", gpu=SPINNING_GPU)}),
        "hung application 5",
    ),
    "sleeps, GPUs unreadable": (job(rank("R", has_gpu_open=True), {2: SLEEPS}), "hung application 2"),
    "two sleep": (job(NCCL_WAITS, {1: SLEEPS_BESIDE_GPU, 7: SLEEPS_BESIDE_GPU}), "hung application 1 7"),
    "sleeps while a thread logs": (job(GLOO_WAITS, {4: SLEEPS}, grown=80), "hung application 4"),
    "polls for ever": (
        job(NCCL_WAITS, {2: rank("t", at(LOADER), IDLE_GPU, wakeups=40)}),
        "hung application 2",
    ),
    "one task sleeps, the others compute alone": (
        job(rank("R", connections=0), {1: rank("t", connections=0)}),
        "healthy none",
    ),
    "one task sleeps, the others poll for a file": (
        job(rank("t", connections=0, wakeups=200), {1: rank("t", connections=0)}),
        "unknown unknown",
    ),
    "one task sleeps, the others poll and print": (
        job(rank("t", connections=0, wakeups=200), {1: rank("t", connections=0)}, grown=80),
        "healthy none",
    ),
    "a server waits for sleeping workers": (job(SLEEPS, {0: SOCKET_WAITS}), "unknown unknown"),
    "a server waits for busy workers": (job(rank("R"), {0: SOCKET_WAITS}), "healthy none"),
    "all sleep": (job(SLEEPS), "unknown unknown"),
    "all sleep between messages": (job(rank("t", wakeups=80, tcp_rate=20.0)), "healthy none"),
    "stopped": (job(NCCL_WAITS, {3: rank("T", at(LOADER), IDLE_GPU)}), "hung application 3"),
    "all stopped": (job(rank("T")), "hung application"),
    "its loader is stopped": (
        job(GLOO_WAITS, {2: rank("p", at(QUEUE), stopped_helper="python (pid 9)")}),
        "hung application 2",
    ),
    "its loader gives nothing": (job(NCCL_WAITS, {2: rank("l", at(QUEUE), IDLE_GPU)}), "hung application 2"),
    "its own lock, under sockets": (job(SOCKET_WAITS, {4: rank("l")}), "hung application 4"),
    "its own lock, under DDP": (
        job(rank("l", at(BACKWARD)), {4: rank("l", at(LOADER))}),
        "hung application 4",
    ),
    "its own thread, peers in work.wait()": (
        job(rank("l", at(SYNC)), {4: rank("l", at(EVENT))}),
        "hung application 4",
    ),
    "all compute gradients on CPUs": (job(rank("R", at(BACKWARD))), "healthy none"),
    "a hub polls for its peers": (job(SOCKET_WAITS, {0: rank("p")}), "hung unknown"),
    "a download hangs": (job(GLOO_WAITS, {1: rank("n", at(LOADER))}), "hung application 1"),
    "another collective": (job(GLOO_WAITS, {6: rank("l", at(BARRIER))}), "hung application 6"),
    "stages of a pipeline": (
        job(GLOO_WAITS, dict.fromkeys(range(4), rank("l", at(BARRIER)))),
        "hung unknown",
    ),
    "a kernel never ends": (job(NCCL_WAITS), "hung unknown"),
    "rank 0 waits on another line": (
        job(NCCL_WAITS, {0: rank("R", at(LOADER), SPINNING_GPU)}),
        "hung unknown",
    ),
    "tiny kernels, but it prints": (job(NCCL_WAITS, grown=200), "healthy none"),
    "only RDMA moves": (job(NCCL_WAITS, rdma_rate={"n1": 4e9, "n2": 4e9}), "healthy none"),
    "only a neighbour's RDMA moves": (job(NCCL_WAITS, rdma_rate={"n1": 4e9, "n2": 0}), "hung unknown"),
    "only NVLink moves": (job(with_gpu(NCCL_WAITS, link_rate=9e10)), "healthy none"),
    "all MPI ranks spin": (job(MPI_SPINS), "healthy none"),
    "all MPI ranks spin for an hour": (job(MPI_SPINS, quiet=3600), "unknown unknown"),
    "killed": (job(NCCL_WAITS, {5: None}), "hung unknown 5"),
    "killed, with a neighbour": (job(NCCL_WAITS, {4: None, 5: None}), "hung unknown"),
    "one is gone and one sleeps": (job(GLOO_WAITS, {0: SLEEPS, 5: None}), "hung unknown"),
    "a task has finished": (job(rank("R", connections=0), {5: None}), "healthy none"),
    "writes a checkpoint": (job(NCCL_WAITS, {0: rank("RD", gpu=IDLE_GPU, write_rate=2e8)}), "healthy none"),
    "trickles a checkpoint": (job(GLOO_WAITS, {0: rank("t", wakeups=9, write_rate=8e3)}), "healthy none"),
    "uploads a checkpoint": (
        job(GLOO_WAITS, {0: rank("p", at(SAVE), wakeups=900, tcp_rate=9e7)}),
        "healthy none",
    ),
    "sleeps in its checkpoint code": (job(GLOO_WAITS, {0: rank("t", at(SAVE))}), "hung application 0"),
    "syncs a checkpoint": (job(NCCL_WAITS, {0: STUCK_ON_NFS}, quiet=20), "healthy none"),
    "stuck on a file system": (job(NCCL_WAITS, {0: STUCK_ON_NFS}), "hung storage 0"),
    "stuck in the driver": (job(NCCL_WAITS, {1: rank("D", kernel_wait="os_acquire_rwlock")}), "hung gpu 1"),
    "compiles": (job(NCCL_WAITS, {1: rank("R", at(COMPILE), IDLE_GPU, holds_gil=True)}), "healthy none"),
    "runs a compiler": (job(GLOO_WAITS, {1: rank("c", helpers_cpu_percent=95)}), "healthy none"),
    "waits for an idle child": (job(GLOO_WAITS, {1: rank("c")}), "hung application 1"),
    "starts late": (
        job(rank("p", at(START), age_seconds=90), {7: rank("t", connections=0, age_seconds=90)}),
        "unknown unknown",
    ),
    "never started": (job(rank("p", at(START)), {7: rank("t", connections=0)}), "hung application 7"),
    "computes alone": (job(NCCL_WAITS, {3: COMPUTES}), "slow application 3"),
    "computes alone for an hour": (job(NCCL_WAITS, {3: COMPUTES}, quiet=3600), "hung application 3"),
    "lags asleep": (job(NCCL_STARVES, {6: rank("tttR", gpu=STARVED_GPU, wakeups=12)}), "slow application 6"),
    "lags in Python": (
        job(NCCL_STARVES, {6: rank("R", at(LOADER, 0.8, SYNC, 0.2), STARVED_GPU)}),
        "slow unknown 6",
    ),
    "logs while the GPUs stay fed": (job(TRAINS, {0: rank("tttR", gpu=WORKING_GPU)}), "healthy none"),
    "lags under Gloo": (
        job(rank("llllR", wakeups=50, tcp_rate=9e3), {2: rank("tttRl", wakeups=50, tcp_rate=9e3)}),
        "slow application 2",
    ),
    "its loader lags": (
        job(
            rank("l", at(BACKWARD), wakeups=9, tcp_rate=9e5),
            {2: rank("p", at(QUEUE), wakeups=9, tcp_rate=9e5)},
        ),
        "slow application 2",
    ),
    "every loader lags": (job(rank("p", at(QUEUE), wakeups=9, tcp_rate=9e5)), "healthy none"),
    "lags, and only its GPU tells": (
        job(rank("R", gpu=STARVED_GPU), {3: with_gpu(rank("R", gpu=STARVED_GPU), busy_percent=20)}),
        "slow unknown 3",
    ),
    "lags on a disk": (job(NCCL_STARVES, {4: rank("DDDR", gpu=STARVED_GPU, wakeups=300)}), "slow storage 4"),
    "throttled": (job(TRAINS, {5: with_gpu(TRAINS, throttled="hardware slowdown")}), "slow gpu 5"),
    "warm, at full speed": (job(TRAINS, {5: with_gpu(TRAINS, throttled="software thermal")}), "healthy none"),
    "one GPU is always busy": (
        job(NCCL_STARVES, {2: with_gpu(NCCL_STARVES, sm_percent=90)}),
        "slow unknown 2",
    ),
    "an Xid": (job(NCCL_WAITS, events=XID_79), "hung gpu 5"),
    "an Xid took its rank": (job(NCCL_WAITS, {5: rank("X", gpu=IDLE_GPU)}, events=XID_79), "hung gpu 5"),
    "an Xid that it survived": (job(TRAINS, events=XID_79), "healthy none"),
    "a port went down": (
        job(NCCL_WAITS, events={"n1": (DeviceEvent("mlx5_2", "is down"),)}),
        "hung network None",
    ),
}


def outcome(diagnosis):
    return " ".join(map(str, [diagnosis.state, diagnosis.cause, *(c.rank for c in diagnosis.culprits)]))


@pytest.mark.parametrize("name", CASES)
def test_verdict(name):
    nodes, expected = CASES[name]
    diagnosis = judge(nodes)
    assert outcome(diagnosis) == expected, diagnosis.summary
    if diagnosis.cause == "application":
        assert not diagnosis.suspect_nodes
    if diagnosis.cause in ("gpu", "network"):
        assert diagnosis.suspect_nodes


def test_the_culprit_has_its_node_gpu_and_line_and_the_others_form_one_group():
    diagnosis = judge(job(NCCL_WAITS, {5: SLEEPS_BESIDE_GPU}))
    (culprit,) = diagnosis.culprits
    assert (culprit.node, culprit.device, culprit.evidence) == (
        "n2",
        "GPU 1",
        "sleeps at train.py:31 in load_batch",
    )
    assert [group.ranks for group in diagnosis.groups] == [(0, 1, 2, 3, 4, 6, 7), (5,)]


def test_a_hang_that_singles_out_nobody_says_so():
    assert "cannot single out a rank" in judge(job(NCCL_WAITS)).summary


def test_a_silent_node_is_blamed_but_one_where_our_task_failed_is_not():
    seen, reason = job(NCCL_WAITS)[:1], {"n2": "why"}
    assert judge(seen, silent_nodes=reason).suspect_nodes == ["n2"]
    broken_tool = judge(seen, failed_nodes=reason)
    assert (outcome(broken_tool), broken_tool.unread) == ("unknown unknown", ("n2: why",))
    assert outcome(judge(job(TRAINS)[:1], silent_nodes=reason)) == "unknown unknown"


def test_the_node_that_all_broken_paths_share_is_named():
    cut_off = rank("n", unreachable=("10.0.0.3",))
    diagnosis = judge(job(SOCKET_WAITS, {0: cut_off, 4: cut_off}, size=12))
    assert (diagnosis.cause, diagnosis.suspect_nodes) == ("network", ["n3"])


def test_ras_names_a_rank_only_in_a_job_that_has_stopped():
    report = RasReport("2.25.1", behind=(RasProcess("10.0.0.2", 1006),))
    assert outcome(judge(job(NCCL_WAITS), ras=report)) == "hung unknown 6"
    assert outcome(judge(job(TRAINS), ras=report)) == "healthy none"


def test_a_monitor_beside_the_job_is_not_judged():
    monitors = job(rank("t", connections=0, world="step 1"), size=2, ranks_a_node=1)
    nodes = [replace(a, ranks=a.ranks + b.ranks) for a, b in zip(job(TRAINS), monitors, strict=True)]
    assert outcome(judge(nodes)) == "healthy none"


def test_a_drain_explains_only_a_hang_that_names_nobody():
    drains = {"n1": Reason("reboot", "GPU2 Xid 79", "xid")}
    blamed = with_drains(judge(job(NCCL_WAITS)), drains)
    assert (blamed.cause, blamed.suspect_nodes) == ("gpu", ["n1"])
    for nodes in (job(TRAINS), job(NCCL_WAITS, {5: SLEEPS_BESIDE_GPU})):
        diagnosis = with_drains(judge(nodes), drains)
        assert not diagnosis.suspect_nodes and "GPU2 Xid 79" in diagnosis.evidence[-1]


any_rank = st.builds(
    rank,
    st.text([doing.value for doing in Doing], min_size=1, max_size=3),
    st.sampled_from([(), at(SYNC), at(ALL_REDUCE), at(SAVE), at(SYNC, 0.5, LOADER, 0.5)]),
    st.sampled_from([None, WORKING_GPU, SPINNING_GPU, IDLE_GPU]),
    wakeups=st.sampled_from([None, 0, 50]),
    connections=st.sampled_from([None, 0, 3]),
    is_mpi=st.booleans(),
)


@settings(max_examples=150)
@given(any_rank, st.dictionaries(st.integers(0, 7), st.none() | any_rank))
def test_any_samples_give_a_verdict_and_like_ranks_are_never_told_apart(usual, odd):
    diagnosis = judge(job(usual, odd))
    named = {culprit.rank for culprit in diagnosis.culprits}
    alike = set(range(8)) - odd.keys()
    assert named.isdisjoint(alike) or named >= alike
    assert not named or diagnosis.state in ("hung", "slow")
