"""On a node: starting its ranks of a PyTorch job, one for each GPU, and collecting what they found."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

from slurm_gpucheck.deep import nccl_settings
from slurm_gpucheck.deep.cluster.rank import REPLY_MARK, Rank, RankWork, Reply
from slurm_gpucheck.deep.cluster.rendezvous import Rendezvous
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote import codec
from slurm_gpucheck.remote.task import R
from slurm_gpucheck.system import process
from slurm_gpucheck.system.locations import node_name
from slurm_gpucheck.tools.nccl_tests import SOCKETS
from slurm_gpucheck.vendors.programs import environment_for

_GRACE_SECONDS = 5.0  # for the other ranks, once one has failed
_KEPT_CHARACTERS = 4000  # of each stream of each rank


class TorchJob(NamedTuple):
    rendezvous: Rendezvous
    gpus: Mapping[str, Sequence[str]]  # UUIDs by node. A node with none runs one rank on its CPU.
    env: Mapping[str, Mapping[str, str]]  # by node
    seconds: float
    faults: Mapping[str, str]  # planted, by node


@dataclass(frozen=True)
class NodeRanks(Generic[R]):
    ranks: Sequence[R]  # complete only if there is no failure
    failure: str = ""
    sockets: bool = False  # NCCL used them
    log: str = ""  # of a job that failed


def run(job: TorchJob, work: RankWork[R]) -> NodeRanks[R]:
    node = node_name()
    # Nodes that share a host name, as in containers, would otherwise be one machine to NCCL.
    env = nccl_settings.environment({"NCCL_HOSTID": node, "OMP_NUM_THREADS": "1", **job.env[node]})
    env |= environment_for(job.gpus[node])
    with ExitStack() as stack:
        programs = []
        for rank in _ranks_of(job, node):
            arguments = (json.dumps(codec.pack(argument)) for argument in (rank, work))
            command = process.python("slurm_gpucheck.deep.cluster.rank_main", *arguments)
            programs.append(stack.enter_context(process.Program(command, env)))
        ends = _wait_for(programs, job.seconds)
    replies = [_reply(ended) for ended in ends]
    if problem := next((reply.problem for reply in replies if reply.problem), None):
        raise GpucheckError(problem)
    if failed := [reply for reply in replies if reply.failure]:
        cause = min(failed, key=lambda reply: reply.timed_out)  # a time-out may only echo another's failure
        streams = (stream[-_KEPT_CHARACTERS:] for ended in ends for stream in (ended.output, ended.errors))
        return NodeRanks([], cause.failure, log="".join(streams))
    kind = type(work).run.__annotations__["return"]
    values = [codec.decode(kind, reply.value) for reply in replies]
    return NodeRanks(values, sockets=any(SOCKETS.search(ended.output) for ended in ends))


def _ranks_of(job: TorchJob, node: str) -> list[Rank]:
    meeting, per_node = job.rendezvous, max(1, len(job.gpus[node]))
    return [
        Rank(
            number=meeting.place * per_node + local,
            world=per_node * len(meeting.nodes),
            per_node=per_node,
            on_gpu=bool(job.gpus[node]),
            host=meeting.hosts[0],
            port=meeting.port,
            token=meeting.token,
            seconds=job.seconds,
            fault=job.faults.get(node, "") if local == 0 else "",
        )
        for local in range(per_node)
    ]


def _wait_for(programs: Sequence[process.Program], seconds: float) -> list[process.Ended]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        codes = [program.child.poll() for program in programs]
        if None not in codes:
            break
        if any(codes):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        time.sleep(0.05)
    return [program.wait(0) for program in programs]


def _reply(ended: process.Ended) -> Reply[Any]:
    _, marked, rest = ended.output.rpartition(REPLY_MARK)
    line, whole, _ = rest.partition("\n")
    if marked and whole:
        return Reply(**json.loads(line))
    return Reply(failure=ended.why, timed_out=ended.code is None)
