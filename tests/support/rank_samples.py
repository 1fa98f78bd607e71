"""Simulated samples of ranks, with the figures that real ones showed on an H100."""

from dataclasses import replace

from slurm_gpucheck.jobs.live.samples import NodeSample, Output, RankSample, Stack
from slurm_gpucheck.model.gpu_activity import GpuActivity

WORKING_GPU = GpuActivity(0, busy_percent=100, memory_percent=24, watts=622, limit_watts=700, sm_percent=64)
WORKING_GPU = replace(WORKING_GPU, clock_mhz=1980)
SPINNING_GPU = replace(WORKING_GPU, memory_percent=0, watts=120, sm_percent=1.4)
STARVED_GPU = replace(WORKING_GPU, memory_percent=6, watts=269, sm_percent=17)
IDLE_GPU = replace(SPINNING_GPU, busy_percent=0, sm_percent=0)

SYNC = ("main (train.py:53)",)
LOADER = ("load_batch (train.py:31)", "main (train.py:49)")
ALL_REDUCE = ("all_reduce (torch/distributed/distributed_c10d.py:2900)", "main (train.py:52)")


def at(*places):
    """Stacks from `at(place)`, or from `at(place, share, place, share)`."""
    if len(places) == 1:
        return (Stack(places[0], 1.0),)
    return tuple(Stack(frames, share) for frames, share in zip(places[::2], places[1::2], strict=True))


def rank(timeline, stacks=(), gpu=None, **fields):
    """`timeline` is repeated to 100 ticks. Returns the sample and its GPU."""
    usual = {"connections": 3, "tcp_rate": 0.0, "wakeups": 0, "age_seconds": 7200.0, "world": "step 0"}
    if gpu:
        usual |= {"has_gpu_open": True, "nccl_version": "2.28.9", "tcp_rate": 150.0}
    usual["cpu_percent"] = 100.0 * timeline.count("R") / len(timeline)
    return RankSample(0, 0, (timeline * 100)[:100], stacks=stacks, **usual | fields), gpu


def job(usual, odd=None, size=8, ranks_a_node=4, quiet=300.0, grown=0, **node_fields):
    """Nodes whose ranks are all `usual`, but for those in `odd`, where None is a rank that is gone."""
    odd = odd or {}
    nodes = []
    for first in range(0, size, ranks_a_node):
        ranks, gpus, name = [], [], f"n{first // ranks_a_node + 1}"
        for number in range(first, min(size, first + ranks_a_node)):
            if (found := odd.get(number, usual)) is None:
                continue
            sample, gpu = found
            slot = number - first if gpu else None
            ranks.append(replace(sample, rank=number, pid=1000 + number, world_size=size, gpu=slot))
            if gpu:
                gpus.append(replace(gpu, number=slot))
        own = {key: value[name] for key, value in node_fields.items() if name in value}
        address, output = f"10.0.0.{len(nodes) + 1}", Output(0.0 if grown else quiet, grown)
        nodes.append(
            NodeSample(name, 4.0, tuple(ranks), tuple(gpus), addresses=(address,), output=output, **own)
        )
    return nodes
