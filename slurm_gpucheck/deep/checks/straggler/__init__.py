"""`straggler`: a pipeline through all nodes, run again with other neighbours before anyone is blamed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from slurm_gpucheck.config import Config
from slurm_gpucheck.deep.checks.straggler import delays
from slurm_gpucheck.deep.checks.straggler.delays import Stage, Stages
from slurm_gpucheck.deep.cluster import pairs, ranks, torch_jobs
from slurm_gpucheck.deep.cluster.rank import Rank, RankWork
from slurm_gpucheck.deep.cluster.ranks import NodeRanks, TorchJob
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.model.results import Action, Measurement, Status
from slurm_gpucheck.remote.task import Task


@dataclass(frozen=True)
class BeAStage(RankWork[Stage]):
    def run(self, rank: Rank) -> Stage:
        from slurm_gpucheck.deep.checks.straggler import on_rank

        return on_rank.run(rank)


@dataclass(frozen=True)
class RunPipeline(Task[NodeRanks[Stage]]):
    job: TorchJob

    def run(self, config: Config) -> NodeRanks[Stage]:
        return ranks.run(self.job, BeAStage())


@deep_check(
    "straggler",
    scope=Scope.ALL,
    needs=["torch"],
    seconds=pairs.time_limit,
    order=50,
    shows_faults=["slow", "corrupt"],
    judged_by=["scan.straggler_ms"],
)
def straggler(cluster: ClusterUnderTest) -> None:
    """A pipeline through all nodes that names the source of a delay."""
    for group in torch_jobs.groups(cluster):
        if len(group) == 1:
            cluster.report_uncompared(group, "no like node to form a chain with")
        else:
            _judge(cluster, sorted(group, key=lambda node: cluster.context.switches.get(node, "")))


def _judge(cluster: ClusterUnderTest, nodes: list[str]) -> None:
    threshold = cluster.surveys[nodes[0]].floors.straggler_ms or cluster.settings.straggler_ms
    stages = _pipeline(cluster, nodes, "a pipeline through")
    if not stages:
        return
    nodes, first = list(stages), delays.find(stages, threshold)
    cluster.found.heat_map = delays.heat_map(stages, threshold)
    sources = {}
    if first.sources:
        again = _pipeline(cluster, nodes[::2] + nodes[1::2], "once more, in another order, through")
        if not again:
            return
        second = delays.find(again, threshold)
        sources = {rank: text for rank, text in second.sources.items() if rank in first.sources}
    if 2 * len({node for node, _ in sources}) > len(nodes):
        note = torch_jobs.note(cluster, nodes)
        cluster.report_shared(Status.FAIL, f"most nodes show a delay, so none is blamed{note}")
        cluster.report(nodes, Status.UNKNOWN, "most nodes show a delay")
        return
    for (one, other), flaw in first.paths.items():
        status = Status.UNKNOWN if flaw.wrong_values else Status.WARN
        cluster.report([one, other], status, f"the path between {one} and {other} {flaw.text}")
    _give_verdicts(cluster, stages, sources)


def _give_verdicts(cluster: ClusterUnderTest, stages: Stages, sources: Mapping[tuple[str, int], str]) -> None:
    note = torch_jobs.note(cluster, list(stages))
    for (node, chain), text in sources.items():
        label, device = torch_jobs.rank_name(cluster, node, chain)
        cluster.report([node], Status.FAIL, f"{label} {text}{note}", Action.INSPECT, device)
    for node, own in stages.items():
        work, wait = max(median(s.work) for s in own), max(median(s.wait) for s in own)
        cluster.measure(node, Measurement("own_time", work, "ms a step"), len(stages))
        cluster.measure(node, Measurement("waiting", wait, "ms a step"), len(stages))
        if all(node != source for source, _ in sources):
            cluster.report([node], Status.PASS, f"the source of no delay in {len(own[0].work)} steps{note}")


def _pipeline(cluster: ClusterUnderTest, nodes: Sequence[str], words: str) -> Stages:
    """Tried again without the nodes that drop out. Empty, with findings, if it cannot run."""
    while len(nodes) > 1:
        cluster.progress(f"{words} {len(nodes)} nodes")
        (result,) = torch_jobs.run(cluster, [nodes], RunPipeline)
        if not result.failure:
            return result.ranks
        if not result.out:
            cluster.report_shared(result.status, f"{result.failure}; `--checks nccl` finds the node")
            break
        for node, why in result.out.items():
            cluster.report([node], Status.UNKNOWN, f"dropped out: {why}")
        nodes = [node for node in nodes if node not in result.out]
    cluster.report(nodes, Status.UNKNOWN, "the pipeline did not run")
    return {}
