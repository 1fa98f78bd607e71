"""`train`: a short training run, in pairs and then on all the nodes that passed, or on a node by itself."""

from collections.abc import Sequence
from dataclasses import dataclass

from slurm_gpucheck.baseline import site
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.scan import ScanSettings
from slurm_gpucheck.deep.checks.train import judge
from slurm_gpucheck.deep.checks.train.judge import Training
from slurm_gpucheck.deep.cluster import pairs, ranks, torch_jobs
from slurm_gpucheck.deep.cluster.pair_verdicts import Figure
from slurm_gpucheck.deep.cluster.planner import Trial
from slurm_gpucheck.deep.cluster.rank import Rank, RankWork
from slurm_gpucheck.deep.cluster.ranks import NodeRanks, TorchJob
from slurm_gpucheck.deep.cluster.torch_jobs import JobResult
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.model.results import Action, Measurement, Status
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.system.hostlist import fold

_SECONDS_A_STEP = 1.0


@dataclass(frozen=True)
class Train(RankWork[Training]):
    steps: int

    def run(self, rank: Rank) -> Training:
        from slurm_gpucheck.deep.checks.train import on_rank

        return on_rank.run(rank, self.steps)


@dataclass(frozen=True)
class RunTraining(Task[NodeRanks[Training]]):
    job: TorchJob
    steps: int

    def run(self, config: Config) -> NodeRanks[Training]:
        return ranks.run(self.job, Train(self.steps))


def _time_limit(config: Config, request: Request) -> float:
    """A run in pairs, two retests, and one of all the nodes."""
    steps = request.settings(ScanSettings).train_steps
    return pairs.time_limit(config, request) + 4 * steps * _SECONDS_A_STEP


@deep_check(
    "train",
    scope=Scope.PAIRS,
    needs=["torch"],
    seconds=_time_limit,
    order=60,
    aliases=["tinymax"],
    shows_faults=["slow", "corrupt"],
    judged_by=["scan.slow_percent"],
)
def train(cluster: ClusterUnderTest) -> None:
    """A small transformer: falling loss, step time and equal results."""
    for group in torch_jobs.groups(cluster):
        _TrainTest(cluster, group).run()


class _TrainTest(pairs.PairTest):
    def __init__(self, cluster: ClusterUnderTest, nodes: Sequence[str]) -> None:
        super().__init__(cluster)
        self.nodes, self.note = nodes, torch_jobs.note(cluster, nodes)
        self.figure = Figure("speed", "steps/s", self.note)
        self.on_cpus = not cluster.surveys[nodes[0]].gpus
        self.ranks: dict[str, Sequence[Training]] = {}  # each node's latest
        self.last_results: list[JobResult[Training]] = []

    def run(self) -> None:
        cluster, good = self.cluster, []
        if len(self.nodes) > 1:
            good = self.judge(self.nodes)
        else:
            self._alone(self.nodes[0])
        for node, local, status, text in judge.disagreements(self.ranks):
            label, device = torch_jobs.rank_name(cluster, node, local)
            is_wrong = status is Status.FAIL
            action = Action.INSPECT if is_wrong else Action.NONE
            cluster.report(
                [node], status, f"{label} {text}{self.note}", action, device, wrong_result=is_wrong
            )
            good = [other for other in good if other != node]
        if len(good) > 1 and cluster.is_named:
            result = self.last_results[0] if len(self.nodes) == 2 else self._together(good)
            status, message, _ = self._verdict(result)
            cluster.report_shared(status, f"across {fold(good)}: {message}")

    def run_round(self, planned: list[Trial]) -> list[Trial]:
        trials = []
        for trial, result in zip(planned, self._train([trial.pair for trial in planned]), strict=True):
            if result.failure:
                trials.append(trial._replace(failure=result.failure, out=result.out))
                continue
            measured = trial._replace(figures={"": 1000 / _step_ms(result)})
            if flaw := judge.flaw(result.all_ranks):
                measured = measured._replace(failure=flaw.text, wrong_values=flaw.wrong_values)
            trials.append(measured)
        return trials

    def _train(self, node_sets: Sequence[Sequence[str]]) -> list[JobResult[Training]]:
        steps = self.cluster.settings.train_steps
        self.last_results = torch_jobs.run(
            self.cluster, node_sets, lambda job: RunTraining(job, steps), steps * _SECONDS_A_STEP
        )
        for result in self.last_results:
            self.ranks |= result.ranks
        return self.last_results

    def _together(self, nodes: Sequence[str]) -> JobResult[Training]:
        self.cluster.progress(f"{self.cluster.settings.train_steps} steps on {counted(len(nodes), 'node')}")
        return self._train([nodes])[0]

    def _alone(self, node: str) -> None:
        cluster, result = self.cluster, self._together([node])
        status, message, action = self._verdict(result)
        cluster.report([node], status, message, action)
        if status is Status.PASS:
            step = Measurement("step_time", _step_ms(result), "ms", check=cluster.name)
            cluster.found.add(node, *site.judge(cluster.config, [step], cluster.surveys[node].profile))
            if cluster.is_owed_by(node):
                cluster.report([node], Status.UNKNOWN, "no like node to pair with")

    def _verdict(self, result: JobResult[Training]) -> tuple[Status, str, Action]:
        """Of a run on a whole set, whose figures it keeps."""
        if result.failure:
            return (
                result.status,
                result.failure,
                Action.RECHECK if result.status is Status.FAIL else Action.NONE,
            )
        everyone, nodes, step_ms = result.all_ranks, list(result.ranks), _step_ms(result)
        if flaw := judge.flaw(everyone):
            return Status.FAIL, flaw.text + self.note, Action.INSPECT
        tokens = 1000 * sum(rank.tokens for rank in everyone) / step_ms
        self.cluster.measure(None, Measurement("total_tokens", tokens, "tokens/s"), len(nodes))
        owner = nodes[0] if len(nodes) == 1 else None
        self.cluster.measure(owner, Measurement("step_time", step_ms, "ms"), len(nodes))
        losses = everyone[0].losses
        text = f"loss {losses[0]:.3g} to {losses[-1]:.3g} in {len(losses)} steps of {step_ms:.3g} ms"
        return Status.PASS, f"{text}, {counted(len(everyone), 'rank')}{self.note}", Action.NONE


def _step_ms(result: JobResult[Training]) -> float:
    return max(rank.step_ms for rank in result.all_ranks)
