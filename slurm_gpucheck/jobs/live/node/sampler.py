"""One look at a job's ranks on this node, over a few seconds."""

import random
import time
from collections.abc import Sequence
from dataclasses import replace

from slurm_gpucheck.config import Config
from slurm_gpucheck.jobs.live.node import devices, proc
from slurm_gpucheck.jobs.live.node.output import output_between, written_by
from slurm_gpucheck.jobs.live.node.rank_meter import RankMeter
from slurm_gpucheck.jobs.live.node.ranks import is_of_job, job_processes, ranks_in
from slurm_gpucheck.jobs.live.node.sockets import tcp_sockets
from slurm_gpucheck.jobs.live.node.stacks import StackRecorder
from slurm_gpucheck.jobs.live.samples import NodeSample, RankSample
from slurm_gpucheck.model.gpu_activity import GpuActivity
from slurm_gpucheck.system.locations import node_name

_TICK_SECONDS = 0.04
_MOST_OF_A_CORE = 0.1  # with very many ranks, the ticks come less often


def sample_node(job_id: str, seconds: float, config: Config) -> NodeSample:
    finish_gpus = devices.start_sampling_gpus(seconds)
    tops = job_processes(job_id, node_name())
    first_sockets, table = tcp_sockets(), proc.Table()
    meters = [RankMeter(rank, first_sockets, table) for rank in ranks_in(tops)]
    port_meter, first_written = devices.PortMeter(), written_by(tops)

    with StackRecorder(meter.pid for meter in meters if meter.runs_python) as recorder:
        _tick_for(seconds, meters)
        sockets, table = tcp_sockets(), proc.Table()
        ranks = [meter.sample(sockets, table) for meter in meters]
        output = output_between(first_written, written_by(tops))
        stacks = recorder.stacks()
        gil_holders = recorder.holding_the_gil(stacks)
    ranks = [replace(r, stacks=stacks.get(r.pid, ()), holds_gil=r.pid in gil_holders) for r in ranks]

    activity = finish_gpus()
    ranks, gpus = _with_gpus(ranks, meters, activity.gpus)
    gpus = [_without_pids(gpu, job_id) for gpu in gpus]
    age = max((rank.age_seconds or 0.0 for rank in ranks), default=0.0)
    gpu_events, log_problem = devices.gpu_events(gpus, age, config)
    rdma_rate, port_events = port_meter.finish([path for meter in meters for path in meter.open_files])
    unread = sorted(recorder.problems)
    if log_problem:
        unread.append(f"the GPUs' logged errors: {log_problem}")
    own_sockets = [each for meter in meters for each in meter.own_sockets(sockets).values()]
    return NodeSample(
        node=node_name(),
        seconds=seconds,
        ranks=tuple(ranks),
        gpus=tuple(gpus),
        driver_is_silent=activity.driver_is_silent,
        events=(*gpu_events, *port_events),
        rdma_rate=rdma_rate,
        addresses=tuple(sorted({each.local_address for each in own_sockets if each.established})),
        output=output,
        gpu_problem=activity.problem,
        unread=tuple(unread),
    )


def _tick_for(seconds: float, meters: Sequence[RankMeter]) -> None:
    """At uneven intervals, so that the ticks cannot fall in step with the job's loop."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.process_time()
        for meter in meters:
            meter.tick()
        pause = max(_TICK_SECONDS, (time.process_time() - began) / _MOST_OF_A_CORE)
        if time.monotonic() >= deadline:
            return
        time.sleep(pause * random.uniform(0.5, 1.5))


def _with_gpus(
    ranks: Sequence[RankSample], meters: Sequence[RankMeter], gpus: Sequence[GpuActivity]
) -> tuple[list[RankSample], list[GpuActivity]]:
    """The ranks with their GPUs' numbers, and the job's GPUs. Other jobs' are left out."""
    own: dict[int, GpuActivity] = {}
    placed = []
    for sample, meter in zip(ranks, meters, strict=True):
        own.update((gpu.number, gpu) for gpu in devices.visible_gpus(meter.rank, gpus))
        if gpu := devices.gpu_of(meter.rank, gpus):
            own[gpu.number] = gpu
            sample = replace(sample, gpu=devices.as_the_node_counts(gpu).number)
        placed.append(sample)
    return placed, [devices.as_the_node_counts(gpu) for gpu in own.values()]


def _without_pids(gpu: GpuActivity, job_id: str) -> GpuActivity:
    """Where the driver lists none of our pids, it counts them in another namespace and tells us nothing."""
    ours = [is_of_job(pid, job_id) for pid in gpu.memory_by_pid]
    return replace(gpu, memory_by_pid={}, is_shared=len(ours) > 1, has_strangers=any(ours) and not all(ours))
