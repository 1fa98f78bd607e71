"""The controlling side of the checks that run on PyTorch: who takes part, and starting their jobs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic

from slurm_gpucheck.deep.cluster import pairs
from slurm_gpucheck.deep.cluster.ranks import NodeRanks, TorchJob
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest, Obstacle
from slurm_gpucheck.deep.survey import Survey
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.remote.task import Answer, R, Task

_ON_CPUS = " (over Gloo on CPUs: no GPU was tested)"
_SLACK_SECONDS = 15.0


@dataclass(frozen=True)
class JobResult(Generic[R]):
    """One job on some nodes."""

    ranks: Mapping[str, Sequence[R]]  # of the nodes on which all ranks finished
    failure: str = ""  # why there is no result of them all
    status: Status = Status.PASS  # `unknown` for the tool, and `fail` for a job that ran and broke
    out: Mapping[str, str] = field(default_factory=dict)  # the nodes on which the tool did not work
    sockets: bool = False  # NCCL used them

    @property
    def all_ranks(self) -> list[R]:
        return [rank for ranks in self.ranks.values() for rank in ranks]


def groups(cluster: ClusterUnderTest) -> list[list[str]]:
    """Like nodes that can run it. A node with GPUs never runs it on its CPUs, so that is never its pass."""
    on_cpus_too = cluster.is_named or any(map(cluster.is_owed_by, cluster.subjects))

    def obstacle(survey: Survey) -> Obstacle | None:
        if survey.gpu_problem:
            return Obstacle(Status.UNKNOWN, survey.gpu_problem)
        if survey.has_gpus and not survey.gpus:
            return Obstacle(Status.SKIP, "no GPU can take load: MIG is on, or the job holds none")
        if not survey.gpus and not on_cpus_too:
            return Obstacle(Status.SKIP, "this node has no GPU")
        return None

    return cluster.like_groups(cluster.eligible(obstacle))


def note(cluster: ClusterUnderTest, nodes: Sequence[str]) -> str:
    return "" if cluster.surveys[nodes[0]].gpus else _ON_CPUS


def start(
    cluster: ClusterUnderTest,
    node_sets: Sequence[Sequence[str]],
    task_for: Callable[[TorchJob], Task[R]],
    more_seconds: float = 0,
) -> dict[str, Answer[R]]:
    """One job for each set of nodes, all at once."""
    limit, tasks = cluster.settings.timeout_seconds + more_seconds, []
    for nodes in node_sets:
        gpus = {node: [gpu.uuid for gpu in cluster.surveys[node].gpus] for node in nodes}
        env = {node: cluster.surveys[node].nccl_env for node in nodes}
        job = TorchJob(cluster.rendezvous(nodes), gpus, env, limit, cluster.request.faults)
        tasks.append(dict.fromkeys(nodes, task_for(job)))
    answers = cluster.run(tasks, limit + _SLACK_SECONDS)
    for nodes in node_sets:
        name = f"{nodes[0]}-{nodes[-1]}-of-{len(nodes)}" if len(nodes) > 1 else nodes[0]
        content = {node: answers[node].value or answers[node].problem for node in nodes}
        cluster.keep_raw(f"{cluster.name}-{name}.json", content)
    return answers


def run(
    cluster: ClusterUnderTest,
    node_sets: Sequence[Sequence[str]],
    task_for: Callable[[TorchJob], Task[NodeRanks[R]]],
    more_seconds: float = 0,
) -> list[JobResult[R]]:
    answers = start(cluster, node_sets, task_for, more_seconds)
    return [_result(nodes, answers) for nodes in node_sets]


def _result(nodes: Sequence[str], answers: Mapping[str, Answer[NodeRanks[R]]]) -> JobResult[R]:
    values = {node: value for node in nodes if (value := answers[node].value)}
    ranks = {node: value.ranks for node, value in values.items() if not value.failure}
    for node in nodes:
        if problem := answers[node].problem:
            text = f"{node}: {problem}" if len(nodes) > 1 else problem
            return JobResult(ranks, text, Status.UNKNOWN, pairs.absentees(nodes, answers))
    if failure := next((value.failure for value in values.values() if value.failure), None):
        return JobResult(ranks, f"the job broke: {failure}", Status.FAIL)
    return JobResult(ranks, sockets=any(value.sockets for value in values.values()))


def rank_name(cluster: ClusterUnderTest, node: str, local: int) -> tuple[str, str | None]:
    """Its label, and its device."""
    gpus = cluster.surveys[node].gpus
    return (gpus[local].label, gpus[local].address) if gpus else ("the CPU rank", None)
