"""What the steps that look at a running job do on its nodes."""

import time
from dataclasses import dataclass

from slurm_gpucheck.config import Config
from slurm_gpucheck.jobs.live.node import devices, proc, ras_client
from slurm_gpucheck.jobs.live.node.output import written_by
from slurm_gpucheck.jobs.live.node.ranks import job_processes, ranks_in
from slurm_gpucheck.jobs.live.node.sampler import sample_node
from slurm_gpucheck.jobs.live.node.stacks import StackRecorder
from slurm_gpucheck.jobs.live.ras import RasReport
from slurm_gpucheck.jobs.live.samples import DeviceEvent, NodeSample, Stack
from slurm_gpucheck.model.gpu_activity import GpuActivity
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
class RootReading:
    stacks: dict[int, tuple[Stack, ...]]  # by pid
    gil_holders: frozenset[int]
    events: tuple[DeviceEvent, ...]
    unread: tuple[str, ...]


@dataclass(frozen=True)
class ReadAsRoot(Task[RootReading]):
    """The pids come from a step that the job's owner could tamper with, so only that user's are read."""

    uid: int
    pids: tuple[int, ...]
    gpus: tuple[GpuActivity, ...]
    age_seconds: float  # of the ranks; older Xids are not theirs
    seconds: float

    def run(self, config: Config) -> RootReading:
        pids = [pid for pid in self.pids if proc.real_uid(pid) == self.uid]
        with StackRecorder(pids) as recorder:
            time.sleep(self.seconds if pids else 0)
            stacks = recorder.stacks()
            gil_holders = recorder.holding_the_gil(stacks)
        events, log_problem = devices.gpu_events(self.gpus, self.age_seconds, config)
        unread = sorted(recorder.problems)
        if log_problem:
            unread.append(f"the GPUs' logged errors: {log_problem}")
        return RootReading(stacks, frozenset(gil_holders), tuple(events), tuple(unread))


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
