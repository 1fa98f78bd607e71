"""Running a check in pairs, round by round, until the planner has its verdicts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from slurm_gpucheck.baseline import site
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.scan import ScanSettings
from slurm_gpucheck.deep.cluster import planner
from slurm_gpucheck.deep.cluster.pair_verdicts import Figure, PairVerdicts
from slurm_gpucheck.deep.cluster.planner import Assessment, Candidates, Trial
from slurm_gpucheck.deep.cluster.racks import racks_of
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest, JudgedTrial
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.remote.task import Answer

_SLOW_PERCENT_ON_CPUS = 70.0
_ROUNDS_THAT_HANG = 3  # a node that hangs is screened, and then meets two good partners


def time_limit(config: Config, request: Request) -> float:
    """The time to allow a check in pairs."""
    return _ROUNDS_THAT_HANG * request.settings(ScanSettings).timeout_seconds


class PairTest(ABC):
    """A check's test of two nodes. It measures one figure on each lane, such as a NIC."""

    figure: Figure
    on_cpus = False  # their timing is far noisier than a GPU's or a NIC's
    over_nvlink = False  # so its pairs stay inside their racks; any other test of trays is one of NICs

    def __init__(self, cluster: ClusterUnderTest) -> None:
        self.cluster = cluster

    @abstractmethod
    def run_round(self, planned: list[Trial]) -> list[Trial]:
        """Tests those pairs at once, and returns them with their results."""

    def floors(self) -> Mapping[str, float]:
        """For every lane, 0 where there is none. A test with one lane calls it ""."""
        return {"": 0}

    def judge(self, nodes: Sequence[str]) -> list[str]:
        """Gives each of some like nodes its verdict. Returns the good ones."""
        cluster = self.cluster
        if len(nodes) < 2:
            cluster.report_uncompared(nodes, "no like node to pair with")
            return []
        rounds: list[list[Trial]] = []
        while planned := planner.next_round(self._candidates(nodes), rounds):
            purposes = " and ".join(dict.fromkeys(trial.purpose for trial in planned))
            cluster.progress(f"round {len(rounds) + 1}, {counted(len(planned), 'pair')}, {purposes}")
            rounds.append(self.run_round(planned))
        state = Assessment(self._candidates(nodes), [trial for trials in rounds for trial in trials])
        cluster.found.pairs += [
            JudgedTrial(cluster.name, number, self.figure.unit, state.is_slow(trial), trial)
            for number, trials in enumerate(rounds, 1)
            for trial in trials
            if not trial.out
        ]
        PairVerdicts(cluster, self.figure, state).give()
        return [node for node in nodes if node in state.nodes.good and node not in state.out]

    def _candidates(self, nodes: Sequence[str]) -> Candidates:
        cluster, context = self.cluster, self.cluster.context
        name, profile = f"{cluster.name}.{self.figure.name}", cluster.surveys[nodes[0]].profile
        baseline = site.least(cluster.config, name, self.figure.unit, profile, 2)
        floors = {lane: max(floor, baseline) for lane, floor in self.floors().items()}
        switches = {node: context.switches[node] for node in nodes if node in context.switches}
        pairing = planner.NEAR
        if racks := racks_of(cluster, nodes):
            switches, pairing = racks, planner.INSIDE if self.over_nvlink else planner.ACROSS
        if len(set(switches.values())) < 2:
            switches = {}
        slow_percent = cluster.settings.slow_percent
        if self.on_cpus:
            slow_percent = max(slow_percent, _SLOW_PERCENT_ON_CPUS)
        return Candidates(nodes, switches, context.partners, floors, slow_percent, pairing)


def absentees(nodes: Sequence[str], answers: Mapping[str, Answer[object]]) -> dict[str, str]:
    """The nodes that spoilt a test, and why. One whose only problem is its partner did not."""
    troubled = {node: answers[node] for node in nodes if answers[node].problem}
    lost = {node: answer.problem for node, answer in troubled.items() if answer.lost}
    return lost or {node: answer.problem for node, answer in troubled.items() if not answer.by_partner}


def unanswered(trial: Trial, answers: Mapping[str, Answer[object]]) -> Trial:
    """The result of a trial in which a node gave no value."""
    problem = next(answers[node].problem for node in trial.pair if answers[node].problem)
    return trial._replace(out=absentees(trial.pair, answers), failure=problem)
