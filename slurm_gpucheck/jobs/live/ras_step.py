"""When NCCL RAS may be asked about a job, and the step that asks it."""

from collections.abc import Sequence
from dataclasses import replace

from slurm_gpucheck.jobs.diagnosis import Diagnosis, State
from slurm_gpucheck.jobs.live import frames, ras
from slurm_gpucheck.jobs.live.look import SPARE_SECONDS, Look
from slurm_gpucheck.jobs.live.samples import Doing, NodeSample
from slurm_gpucheck.jobs.live.tasks import AskRas
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.remote.steps import Steps

_RAS_SECONDS = 3.0


def with_ras(diagnosis: Diagnosis, look: Look, steps: Steps, job_id: str, policy: str) -> Diagnosis:
    """Only for a job that harmless signs show to be hung, and after all other evidence is in hand."""
    if diagnosis.state is not State.HUNG:
        return diagnosis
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
    answer = steps.each([node], AskRas(job_id, _RAS_SECONDS), _RAS_SECONDS + SPARE_SECONDS)[node]
    if answer.value is None:
        problem = f"{node}: NCCL RAS: {one_line(answer.problem, 200)}"
        return replace(diagnosis, unread=(*diagnosis.unread, problem))
    return look.judged(answer.value)


def _is_starting(nodes: Sequence[NodeSample]) -> bool:
    stacks = (rank.stacks[0] for node in nodes for rank in node.ranks if rank.stacks)
    return any(frames.read(stack.frames).starts for stack in stacks)


def _node_to_ask(nodes: Sequence[NodeSample]) -> str:
    """A stopped rank accepts a connection and never answers, so a node without one comes first."""
    with_nccl = [node for node in nodes if any(rank.nccl_version for rank in node.ranks)]
    return min(with_nccl, key=lambda node: any(Doing.STOPPED.value in r.timeline for r in node.ranks)).node
