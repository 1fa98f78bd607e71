"""What `nccl` asks of a node: our own ranks, or nccl-tests."""

import os
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.deep import nccl_settings
from slurm_gpucheck.deep.cluster import ranks
from slurm_gpucheck.deep.cluster.rank import Rank, RankWork
from slurm_gpucheck.deep.cluster.ranks import NodeRanks, TorchJob
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.system import process
from slurm_gpucheck.system.locations import node_name
from slurm_gpucheck.vendors import programs


class Collective(NamedTuple):
    size: int  # bytes
    wrong: int  # values
    busbw: float  # GB/s


class RankCollectives(NamedTuple):
    collectives: dict[str, Collective]
    world: int  # the ranks that it worked with, itself too


@dataclass(frozen=True)
class VerifyCollectives(RankWork[RankCollectives]):
    mib: int

    def run(self, rank: Rank) -> RankCollectives:
        from slurm_gpucheck.deep.checks.nccl import on_rank

        return on_rank.run(rank, self.mib)


@dataclass(frozen=True)
class RunCollectives(Task[NodeRanks[RankCollectives]]):
    job: TorchJob
    mib: int

    def run(self, config: Config) -> NodeRanks[RankCollectives]:
        return ranks.run(self.job, VerifyCollectives(self.mib))


@dataclass(frozen=True)
class RunNcclTests(Task[process.Ended]):
    """Inside one node, in one process."""

    command: Sequence[str]
    gpus: Sequence[str]  # UUIDs
    env: Mapping[str, str]
    seconds: float

    def run(self, config: Config) -> process.Ended:
        env = nccl_settings.environment(self.env) | programs.environment_for(self.gpus)
        return process.run(process.outside_mpi(self.command), self.seconds, env)


@dataclass(frozen=True)
class BecomeNcclTests(Task[None]):
    """One rank across nodes. MPI needs the very process that Slurm started."""

    has_heartbeat = False

    command: Sequence[str]
    gpus: Mapping[str, Sequence[str]]  # UUIDs by node
    env: Mapping[str, Mapping[str, str]]  # by node

    def run(self, config: Config) -> None:
        env = nccl_settings.environment(self.env[node_name()])
        env |= programs.environment_for(self.gpus[node_name()])
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # the task's alarm outlives the exec, and ends a hang
        os.execvpe(self.command[0], list(self.command), env)
