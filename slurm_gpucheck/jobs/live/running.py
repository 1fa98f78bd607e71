"""Diagnosing a running job: one step samples its nodes, and the samples are judged."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.watch import WatchSettings
from slurm_gpucheck.jobs.diagnosis import Diagnosis, State
from slurm_gpucheck.jobs.live import frames, ras
from slurm_gpucheck.jobs.live.judge import judge
from slurm_gpucheck.jobs.live.samples import Doing, NodeSample
from slurm_gpucheck.jobs.live.tasks import AskRas, SampleRanks
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.remote.steps import Owner, Steps
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import JobDetails
from slurm_gpucheck.system.hostlist import expand

SAMPLE_SECONDS = 4.0
_SPARE_SECONDS = 15.0
_RAS_SECONDS = 3.0


@dataclass
class Look:
    """What the nodes answered."""

    nodes: list[NodeSample] = field(default_factory=list)
    silent: dict[str, str] = field(default_factory=dict)  # node -> what Slurm said
    failed: dict[str, str] = field(default_factory=dict)  # node -> why our task could not work there


def diagnose_running(
    job_id: str,
    *,
    config: Config,
    slurm: Slurm,
    seconds: float = SAMPLE_SECONDS,
    ras: str | None = None,
    stop: threading.Event | None = None,
) -> Diagnosis:
    """`ras` is `never`, `safe` or `always`, by default as `[watch] ras` says."""
    job = slurm.job_details(job_id)
    if job is None or job.state != "running":
        raise GpucheckError(f"job {job_id} is not running")
    steps = steps_in(job, config, stop)
    look = look_at(job, steps, seconds)
    if not look.nodes:
        problem = next(iter((look.failed | look.silent).values()))
        raise GpucheckError(f"no step could look into job {job_id}: {one_line(problem, 300)}")
    diagnosis = judge(look.nodes, look.silent, failed_nodes=look.failed)
    if diagnosis.state is State.HUNG:
        diagnosis = _with_ras(diagnosis, look, steps, job, ras or config.section(WatchSettings).ras)
    advice = tuple(step.replace("JOBID", job.id) for step in diagnosis.advice)
    return replace(diagnosis, job=job.id, nodes=tuple(expand(job.nodes)), advice=advice)


def steps_in(job: JobDetails, config: Config, stop: threading.Event | None = None) -> Steps:
    """Steps that run inside the job as its owner, and so read only what the owner may."""
    if os.getuid() not in (0, job.uid):
        raise GpucheckError(
            f"job {job.id} belongs to {job.user or job.uid}: only they and root may look into it"
        )
    if job.gid is None:
        raise GpucheckError(f"Slurm does not tell the group of job {job.id}")
    return Steps(config, job.id, stop, Owner(job.uid, job.gid))


def look_at(job: JobDetails, steps: Steps, seconds: float) -> Look:
    look = Look()
    answers = steps.each(expand(job.nodes), SampleRanks(job.id, seconds), seconds + _SPARE_SECONDS)
    for node, answer in answers.items():
        if answer.value is not None:
            look.nodes.append(replace(answer.value, node=node))
        elif answer.lost:
            look.silent[node] = answer.problem
        else:
            look.failed[node] = answer.problem
    return look


def _with_ras(diagnosis: Diagnosis, look: Look, steps: Steps, job: JobDetails, policy: str) -> Diagnosis:
    """Only for a job that harmless signs show to be hung, and after all other evidence is in hand."""
    versions = {rank.nccl_version for node in look.nodes for rank in node.ranks if rank.nccl_version}
    if policy == "never" or not any(map(ras.has_ras, versions)) or _is_starting(look.nodes):
        return diagnosis
    unsafe = sorted(version for version in versions if not ras.is_safe_to_query(version))
    if unsafe and policy == "safe":
        if diagnosis.culprits:
            return diagnosis
        risk = f"a query can crash a job on its version ({one_line(unsafe[0], 20)})"
        advice = f"If you will cancel it anyway, add --ras first. NCCL RAS may name a rank, but {risk}."
        return replace(diagnosis, advice=(advice, *diagnosis.advice))
    node = _node_to_ask(look.nodes)
    answer = steps.each([node], AskRas(job.id, _RAS_SECONDS), _RAS_SECONDS + _SPARE_SECONDS)[node]
    if answer.value is None:
        problem = f"{node}: NCCL RAS: {one_line(answer.problem, 200)}"
        return replace(diagnosis, unread=(*diagnosis.unread, problem))
    return judge(look.nodes, look.silent, answer.value, look.failed)


def _is_starting(nodes: Sequence[NodeSample]) -> bool:
    stacks = (rank.stacks[0] for node in nodes for rank in node.ranks if rank.stacks)
    return any(frames.read(stack.frames).starts for stack in stacks)


def _node_to_ask(nodes: Sequence[NodeSample]) -> str:
    """A stopped rank accepts a connection and never answers, so a node without one comes first."""
    with_nccl = [node for node in nodes if any(rank.nccl_version for rank in node.ranks)]
    return min(with_nccl, key=lambda node: any(Doing.STOPPED.value in r.timeline for r in node.ranks)).node
