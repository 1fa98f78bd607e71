"""A second step, as root and outside the job, for the stacks and Xids that a kernel hides from users."""

from dataclasses import replace

from slurm_gpucheck.jobs.live.look import SPARE_SECONDS, Look
from slurm_gpucheck.jobs.live.samples import NodeSample
from slurm_gpucheck.jobs.live.tasks import ReadAsRoot, RootReading
from slurm_gpucheck.remote.steps import Steps

_SECONDS = 1.0


def with_what_root_may_read(look: Look, steps: Steps, uid: int) -> Look:
    tasks = {node.node: _task(node, uid) for node in look.nodes if node.unread and node.ranks}
    answers = steps.run([{name: task} for name, task in tasks.items()], _SECONDS + SPARE_SECONDS)
    readings = {name: answer.value for name, answer in answers.items() if answer.value}
    nodes = [_completed(node, readings[node.node]) if node.node in readings else node for node in look.nodes]
    return replace(look, nodes=nodes)


def _task(node: NodeSample, uid: int) -> ReadAsRoot:
    pids = tuple(rank.pid for rank in node.ranks if rank.runs_python and not rank.stacks)
    age = max(rank.age_seconds or 0.0 for rank in node.ranks)
    return ReadAsRoot(uid, pids, node.gpus, age, _SECONDS)


def _completed(node: NodeSample, reading: RootReading) -> NodeSample:
    ranks = tuple(
        replace(rank, stacks=reading.stacks[rank.pid], holds_gil=rank.pid in reading.gil_holders)
        if rank.pid in reading.stacks
        else rank
        for rank in node.ranks
    )
    events = tuple(dict.fromkeys((*node.events, *reading.events)))
    return replace(node, ranks=ranks, events=events, unread=reading.unread)
