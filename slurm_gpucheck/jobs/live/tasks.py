"""What a step inside a running job does on its nodes."""

import time
from dataclasses import dataclass

from slurm_gpucheck.config import Config
from slurm_gpucheck.jobs.live.node import ras_client
from slurm_gpucheck.jobs.live.node.output import written_by
from slurm_gpucheck.jobs.live.node.ranks import job_processes, ranks_in
from slurm_gpucheck.jobs.live.node.sampler import sample_node
from slurm_gpucheck.jobs.live.ras import RasReport
from slurm_gpucheck.jobs.live.samples import NodeSample
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.system.locations import node_name

REQUEUE_VARIABLE = "GPUCHECK_REQUEUE_ON_HANG"  # the SPANK plugin sets it in the job's environment


@dataclass(frozen=True)
class SampleRanks(Task[NodeSample]):
    job_id: str
    seconds: float

    def run(self, config: Config) -> NodeSample:
        return sample_node(self.job_id, self.seconds, config)


@dataclass(frozen=True)
class AskRas(Task[RasReport]):
    job_id: str
    seconds: float

    def run(self, config: Config) -> RasReport:
        return ras_client.ask_twice(ranks_in(job_processes(self.job_id, node_name())), self.seconds)


@dataclass(frozen=True)
class Glance:
    quiet_seconds: float | None  # None if the job's output goes to no file
    has_written: bool
    asks_for_requeue: bool


@dataclass(frozen=True)
class GlanceAtJob(Task[Glance]):
    """Reads no rank and no GPU, and takes a moment."""

    job_id: str

    def run(self, config: Config) -> Glance:
        tops = job_processes(self.job_id, node_name())
        asks = any(top.environment.get(REQUEUE_VARIABLE) == "1" for top in tops)
        written = written_by(tops)
        if written is None:
            return Glance(None, False, asks)
        return Glance(max(0.0, time.time() - written.last_write), written.size > 0, asks)
