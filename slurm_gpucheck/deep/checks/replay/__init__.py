"""`replay`: a site's own deterministic command on each GPU, and a vote on its output."""

import re
from collections.abc import Iterator, Mapping, Sequence

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.schema import setting
from slurm_gpucheck.deep import registry
from slurm_gpucheck.deep.checks.replay.on_node import Command, Outcome, RunCommand
from slurm_gpucheck.deep.checks.replay.vote import Seat, Vote, difference, vote
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest, Obstacle
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.deep.survey import Survey
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.model.results import Action, Status
from slurm_gpucheck.model.text import counted

_NAME = "replay"
_ENOUGH_TO_VOTE = 3  # GPUs; a node with fewer is compared with like nodes
_ROUNDS = 2  # the second is only for GPUs among which one differed
_SLACK_SECONDS = 30.0
Group = Sequence[str]  # nodes whose GPUs vote together


def _time_limit(config: Config, request: Request) -> float:
    options = registry.all_deep_checks(config)[_NAME].options(config)
    return _ROUNDS * _round_seconds(options["runs"], options["timeout_seconds"]) + _SLACK_SECONDS


def _round_seconds(runs: int, timeout_seconds: float) -> float:
    return runs * timeout_seconds + _SLACK_SECONDS


@deep_check(_NAME, scope=Scope.ALL, loads_gpus=True, seconds=_time_limit, order=200)
def replay(
    cluster: ClusterUnderTest,
    *,
    command: tuple[str, ...] = setting((), "The program and its arguments. No shell is involved."),
    user: str = setting("nobody", "Who runs it when gpucheck is root. It cannot be root."),
    folder: str = setting("", "Where it runs. By default, an empty folder that is removed afterwards."),
    lines: str = setting("", "A regular expression. Only lines of output that contain it are compared."),
    runs: int = setting(2, "Runs on each GPU. As many again follow if a GPU differs.", least=2, most=1000),
    timeout_seconds: float = setting(600.0, "A run is ended after this long.", least=0.1, most=86400),
) -> None:
    """A site's own deterministic command must print the same on every GPU."""
    if not command:
        cluster.report_missing_tool(cluster.subjects, "no command is named: set deep.checks.replay.command")
        return
    try:
        re.compile(lines.encode())
    except re.error as error:
        raise ConfigError(f"deep.checks.replay.lines is no regular expression: {error}") from None
    _Replay(cluster, Command(command, user, folder, lines, timeout_seconds), runs).judge()


def _obstacle(survey: Survey) -> Obstacle | None:
    if survey.gpu_problem:
        return Obstacle(Status.UNKNOWN, survey.gpu_problem)
    if not survey.gpus:
        return Obstacle(
            Status.SKIP, "no whole GPU can take load" if survey.has_gpus else "this node has no GPU"
        )
    return None


class _Replay:
    def __init__(self, cluster: ClusterUnderTest, command: Command, runs: int) -> None:
        self.cluster, self.command, self.runs = cluster, command, runs
        self.outcomes: dict[str, dict[Seat, list[Outcome]]] = {}  # by node

    def judge(self) -> None:
        groups = list(self._groups())
        self._run_on(groups)
        self._run_on([group for group in groups if self._vote(group).odd])
        for group in groups:
            verdict = self._vote(group)
            for node in self.cluster.without_partners(group):
                if node in self.outcomes:
                    self._report(node, verdict)
        for node, by_gpu in self.outcomes.items():
            self.cluster.keep_raw(
                f"replay-{node}.json", {seat.address: runs for seat, runs in by_gpu.items()}
            )

    def _groups(self) -> Iterator[Group]:
        cluster = self.cluster
        for like in cluster.like_groups(cluster.eligible(_obstacle)):
            if len(cluster.surveys[like[0]].gpus) >= _ENOUGH_TO_VOTE:
                yield from ([node] for node in cluster.without_partners(like))
            else:
                yield like

    def _run_on(self, groups: Sequence[Group]) -> None:
        """One round. A node that gives no answer takes no part in the vote."""
        seats = {node: self._seats(node) for group in groups for node in group}
        if not seats:
            return
        self.cluster.progress(f"{self.runs} runs on {counted(sum(map(len, seats.values())), 'GPU')}")
        tasks = [
            {node: RunCommand(self.command, [seat.uuid for seat in own], self.runs)}
            for node, own in seats.items()
        ]
        for node, answer in self.cluster.run(tasks, _round_seconds(self.runs, self.command.seconds)).items():
            if answer.value is None:
                self.cluster.report([node], Status.UNKNOWN, answer.problem)
                self.outcomes.pop(node, None)
                continue
            for seat, outcomes in zip(seats[node], answer.value, strict=True):
                self.outcomes.setdefault(node, {}).setdefault(seat, []).extend(outcomes)

    def _seats(self, node: str) -> list[Seat]:
        return [Seat(node, gpu.label, gpu.address, gpu.uuid) for gpu in self.cluster.surveys[node].gpus]

    def _vote(self, group: Group) -> Vote:
        runs = {seat: own for node in group for seat, own in self.outcomes.get(node, {}).items()}
        return vote(runs) if runs else Vote()

    def _report(self, node: str, verdict: Vote) -> None:
        own = self.outcomes[node]
        odd = {seat: verdict.odd[seat] for seat in own if seat in verdict.odd}
        if verdict.doubt:
            self.cluster.report([node], Status.UNKNOWN, verdict.doubt)
        elif not odd:
            runs = min(len(outcomes) for outcomes in own.values())
            text = f"{runs} runs on each of {counted(len(own), 'GPU')} printed the same"
            if len(verdict.good) > len(own):
                text += f" as {counted(len(verdict.good) - len(own), 'GPU')} of other nodes"
            self.cluster.report([node], Status.PASS, f"{text} (digest {verdict.usual.digest})")
        elif verdict.doubt_of_blame:
            example = difference(verdict.usual, next(iter(odd.values()))[0])
            self.cluster.report([node], Status.UNKNOWN, f"{verdict.doubt_of_blame}: {example}")
        else:
            self._blame(odd, verdict)

    def _blame(self, odd: Mapping[Seat, Sequence[Outcome]], verdict: Vote) -> None:
        """A crash counts as a wrong result too, since a wrong index or shape shows as one."""
        for seat, outcomes in odd.items():
            share = f"{len(outcomes)} of {len(self.outcomes[seat.node][seat])} runs"
            text = f"differs from {len(verdict.good)} other GPUs in {share} of the site's command"
            evidence = list(dict.fromkeys(difference(verdict.usual, outcome) for outcome in outcomes))
            message = f"{seat.label} {text} ({seat.address})"
            self.cluster.report(
                [seat.node], Status.FAIL, message, Action.INSPECT, seat.address, evidence, wrong_result=True
            )
