"""Simulated output and flight-recorder dumps, in the words of PyTorch, NCCL and Slurm."""

import json
import pickle


def steps(first, count=10):
    return "".join(f"step {number} loss 2.31\n" for number in range(first, first + count))


def traceback(rank, error, label=None):
    label = f"[rank{rank}]: " if label is None else label
    lines = [
        "Traceback (most recent call last):",
        '  File "train.py", line 9, in <module>',
        "    main()",
        error,
    ]
    return "".join(f"{label}{line}\n" for line in lines)


def lost_peer(rank, label=None):
    error = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [192.0.2.7]:4321"
    return traceback(rank, error, label)


def watchdog(*ranks, sequence=11, operation="ALLREDUCE"):
    return "".join(
        f"[rank{rank}]:[E105 10:00:00.1 ProcessGroupNCCL.cpp:689] [Rank {rank}] Watchdog caught collective "
        f"operation timeout: WorkNCCL(SeqNum={sequence}, OpType={operation}, NumelIn=8, NumelOut=8, "
        "Timeout(ms)=600000) ran for 600025 milliseconds before timing out.\n"
        + counts(rank, sequence, sequence - 1)
        for rank in ranks
    )


def counts(rank, enqueued, completed, group="0 PG GUID 0(default_pg)"):
    return (
        f"[rank{rank}]:[E105 10:00:01.1 ProcessGroupNCCL.cpp:1914] [PG ID {group} Rank {rank}] Received a "
        f"dump signal. Last enqueued NCCL work: {enqueued}, last completed NCCL work: {completed}.\n"
    )


def summary(node, root, code, others=None, second=0, label=""):
    """torchrun's report on one node. `others` maps ranks to their exit codes."""

    def entry(rank, code):
        return [
            "[0]:",
            f"  time      : 2026-01-05_10:00:{second:02}",
            f"  host      : {node}",
            f"  rank      : {rank} (local_rank: {rank % 2})",
            f"  exitcode  : {code} (pid: {100 + rank})",
            "  error_file: <N/A>",
        ]

    lines = [
        f"W0105 api.py:1012] Sending process {100 + rank} closing signal SIGTERM" for rank in others or {}
    ]
    lines += [
        f"E0105 api.py:986] failed (exitcode: {code}) local_rank: {root % 2} (pid: {100 + root}) of binary"
    ]
    lines += ["torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ", "Failures:"]
    for rank, its_code in (others or {}).items():
        lines += entry(rank, its_code)
    lines += ["Root Cause (first observed failure):", *entry(root, code)]
    return "".join(f"{label}{line}\n" for line in lines)


def nccl(node, text, pid=500, device=0):
    return f"{node}:{pid}:{pid + 1} [{device}] {text}\n"


def retries_exceeded(node, peer, status=12):
    text = f"NET/IB: Got completion from peer {peer}<4000> with status={status} opcode=0 len=0 hca mlx5_2"
    return nccl(node, f"net_ib.cc:1696 NCCL WARN {text}")


def entry(sequence, state="scheduled", name="all_reduce", group="0", size=8):
    return {
        "process_group": (group, "a group"),
        "collective_seq_id": sequence,
        "profiling_name": f"nccl:{name}",
        "state": state,
        "retired": state == "completed",
        "is_p2p": name.startswith(("send", "recv")),
        "input_sizes": [[size]],
        "time_created_ns": 1_800_000_000 * 10**9 + sequence,
    }


def write_dumps(folder, entries_by_rank, size=4, groups=None, as_json=False):
    members = {"0": list(range(size))} | (groups or {})
    config = {name: {"name": name, "ranks": str(ranks)} for name, ranks in members.items()}
    for rank, entries in entries_by_rank.items():
        dump = {"version": "2.10", "pg_config": config, "pg_status": {}, "entries": entries}
        if as_json:
            (folder / f"trace_{rank}.json").write_text(json.dumps(dump))
        else:
            (folder / f"trace_{rank}").write_bytes(pickle.dumps(dump, protocol=2))


def verdict(diagnosis):
    ranks = [culprit.rank for culprit in diagnosis.culprits if culprit.rank is not None]
    return diagnosis.state.value, diagnosis.cause.value, ranks
