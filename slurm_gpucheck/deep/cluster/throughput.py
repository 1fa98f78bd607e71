"""What `net` and `rdma` share: a tool's server and client, run each way on each link of a pair."""

import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from slurm_gpucheck.deep.cluster import pairs
from slurm_gpucheck.deep.cluster.planner import Pair, Trial
from slurm_gpucheck.deep.cluster.rendezvous import ARRIVAL_SECONDS, Channel
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Measurement, Status
from slurm_gpucheck.remote.task import PartnerError, Task
from slurm_gpucheck.system import process
from slurm_gpucheck.tools.common import Judged

SLACK_SECONDS = 12.0  # on top of a test's own time
_LISTEN = "0A"  # a socket's state in /proc/net/tcp


class LinkResult(NamedTuple):
    """One node's side of one link."""

    name: str  # of this node's NIC
    sent: process.Ended | None = None  # the tool's client
    failure: str = ""  # why the tool was not started
    measurements: Sequence[Measurement] = ()  # beside the throughput


class ThroughputTest(pairs.PairTest):
    """The controlling side."""

    most_links: int
    seconds: float  # of one link, each way

    def __init__(self, cluster: ClusterUnderTest) -> None:
        super().__init__(cluster)
        self._other_figures: dict[tuple[str, str, str, str], list[float]] = defaultdict(list)

    def judge(self, nodes: Sequence[str]) -> list[str]:
        """A link gets one of each other figure, such as its latency, however often it was tested."""
        good = super().judge(nodes)
        for (node, link, name, unit), values in self._other_figures.items():
            self.cluster.measure(node, Measurement(name, median(values), unit, link), 2)
        self._other_figures.clear()
        return good

    @abstractmethod
    def task(self, pair: Pair) -> Task[list[LinkResult]]: ...

    @abstractmethod
    def read(self, output: str) -> Judged: ...

    def run_round(self, planned: list[Trial]) -> list[Trial]:
        groups = [dict.fromkeys(trial.pair, self.task(trial.pair)) for trial in planned]
        limit = ARRIVAL_SECONDS + self.most_links * 2 * (self.seconds + 2 * SLACK_SECONDS)
        answers, trials = self.cluster.run(groups, limit), []
        for trial in planned:
            one, other = (answers[node].value for node in trial.pair)
            if one is None or other is None:
                trials.append(pairs.unanswered(trial, answers))
            else:
                trials.append(self._result(trial, one, other))
        return trials

    def _result(self, trial: Trial, one: list[LinkResult], other: list[LinkResult]) -> Trial:
        """A link's figure is that of its slower direction."""
        figures, failures = {}, []
        for link in zip(one, other, strict=True):
            ways = [self._read_way(trial.pair, link[0]), self._read_way(trial.pair[::-1], link[1])]
            figures[link[0].name] = min(way.rate for way in ways)
            failures += [way for way in ways if way.failure]
        if not figures:
            return trial._replace(failure="the two have no NIC in common")
        if not failures:
            return trial._replace(figures=figures)
        first = min(failures, key=lambda way: way.tool_trouble)
        return trial._replace(figures=figures, failure=first.failure, tool_trouble=first.tool_trouble)

    def _read_way(self, sender_first: Sequence[str], link: LinkResult) -> "_Way":
        node, peer = sender_first
        for measurement in link.measurements:
            self._other_figures[node, link.name, measurement.name, measurement.unit].append(measurement.value)
        if link.sent is None:
            return _Way(failure=f"{link.name}: {link.failure}")
        self.cluster.keep_raw(f"{self.cluster.name}-{node}-to-{peer}-{link.name}.txt", link.sent.text)
        findings, measured = self.read(link.sent.text)
        if rate := next((m.value for m in measured if m.name == "throughput"), 0.0):
            return _Way(rate)
        hung = link.sent.code is None
        why = link.sent.why if hung or not link.sent.text.strip() else findings[0].message
        is_the_tools = not hung and findings[0].status is Status.UNKNOWN
        return _Way(failure=f"{link.name}: {why}", tool_trouble=is_the_tools)


class _Way(NamedTuple):
    rate: float = 0.0
    failure: str = ""
    tool_trouble: bool = False


def both_ways(
    channel: Channel,
    port: int,
    server: Sequence[object],
    client: Sequence[object],
    seconds: float,
    env: Mapping[str, str] | None = None,
) -> process.Ended:
    """On a node. Each side serves once, and this returns how this side's client ended.

    If a server does not start, both sides raise, and are still in step.
    """
    for serving in (0, 1):
        if channel.place == serving:
            with process.Program(list(map(str, server)), env) as program:
                problem = _wait_until_listening(program, port)
                channel.exchange(problem)
                if problem:
                    raise GpucheckError(f"the test's server did not start: {problem}")
                channel.wait_for_all()
        else:
            if problem := channel.exchange("")[serving]:
                raise PartnerError(f"its partner's server did not start: {problem}")
            ended = process.run(list(map(str, client)), seconds + SLACK_SECONDS, env)
            channel.wait_for_all()
    return ended


def _wait_until_listening(server: process.Program, port: int) -> str:
    """Returns why it does not listen."""
    deadline = time.monotonic() + SLACK_SECONDS
    while not _listens(port):
        ended = server.wait(0.02)
        if ended.code is not None or time.monotonic() > deadline:
            return ended.why
    return ""


def _listens(port: int) -> bool:
    """Without connecting, which would use up a server that takes one client."""
    tables = (path.read_text() for path in Path("/proc/net").glob("tcp*"))
    rows = (line.split() for table in tables for line in table.splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == _LISTEN for row in rows)
