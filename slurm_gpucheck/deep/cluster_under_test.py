"""What a deep check across nodes is given: the nodes, a way to run tasks, and a place for verdicts."""

import itertools
import random
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from slurm_gpucheck.baseline.model import Sample
from slurm_gpucheck.config.scan import ScanSettings
from slurm_gpucheck.deep import needs
from slurm_gpucheck.deep.cluster.planner import Trial
from slurm_gpucheck.deep.cluster.rendezvous import PORTS_PER_TEST, Rendezvous
from slurm_gpucheck.deep.context import RunContext
from slurm_gpucheck.deep.registry import DeepCheck
from slurm_gpucheck.deep.request import Request, Tables
from slurm_gpucheck.deep.survey import Survey
from slurm_gpucheck.model.results import Action, Finding, Measurement, Report, Status
from slurm_gpucheck.remote import codec
from slurm_gpucheck.remote.task import Answer, R, Task, Upgrade
from slurm_gpucheck.system.hostlist import fold

_PORTS = 2000


class Obstacle(NamedTuple):
    """Why a node takes no part in a check."""

    status: Status
    why: str


class JudgedTrial(NamedTuple):
    check: str
    round: int
    unit: str
    slow: bool
    trial: Trial


class HeatMap(NamedTuple):
    """One row for each rank, and one column for each step, in ms."""

    rows: Sequence[tuple[str, int]]  # the node, and its rank
    own: Sequence[Sequence[float]]  # the delay that the rank caused
    waiting: Sequence[Sequence[float]]
    threshold_ms: float


def _port_offsets() -> Iterator[int]:
    """From a random start, so that two runs on the same nodes rarely meet."""
    slots = _PORTS // PORTS_PER_TEST
    return (PORTS_PER_TEST * (slot % slots) for slot in itertools.count(random.randrange(slots)))


@dataclass
class Pass:
    """One pass of the checks over a set of nodes: what they share, and what they have found."""

    reports: dict[str, Report]  # by node, the partners too
    surveys: dict[str, Survey] = field(default_factory=dict)  # of the nodes that answered
    shared: list[Finding] = field(default_factory=list)  # about the fabric, the file system or the whole set
    samples: list[Sample] = field(default_factory=list)
    pairs: list[JudgedTrial] = field(default_factory=list)
    heat_map: HeatMap | None = None
    raw: dict[str, object] = field(default_factory=dict)  # text or JSON, by file name
    tables: Tables = field(default_factory=dict)  # those to which a profile's presets were applied
    upgrades: dict[str, Upgrade] = field(default_factory=dict)
    port_offsets: Iterator[int] = field(default_factory=_port_offsets)

    def add(self, node: str, *findings: Finding) -> None:
        self.reports[node] = self.reports[node]._replace(findings=self.reports[node].findings + findings)


class ClusterUnderTest:
    def __init__(self, check: DeepCheck, context: RunContext, request: Request, found: Pass) -> None:
        self.check, self.context, self.request, self.found = check, context, request, found
        self.name, self.config, self.surveys = check.name, context.config, found.surveys
        self.settings = request.settings(ScanSettings)

    @property
    def subjects(self) -> list[str]:
        """The nodes that get a verdict, which borrowed partners do not."""
        return self.without_partners(self.surveys)

    @property
    def is_named(self) -> bool:
        return self.name in self.request.named

    def without_partners(self, nodes: Iterable[str]) -> list[str]:
        return [node for node in nodes if node not in self.context.partners]

    def is_owed_by(self, node: str) -> bool:
        return self.name in self.context.owed.get(node, ())

    def is_required_of(self, node: str) -> bool:
        return self.name in self.context.required_of(node, self.request.named)

    def slowed_nodes(self) -> frozenset[str]:
        return frozenset(node for node, fault in self.request.faults.items() if fault == "slow")

    def eligible(self, obstacle: Callable[[Survey], Obstacle | None] = lambda survey: None) -> list[str]:
        """The nodes that have no obstacle, and have the tools that the check needs. The rest are told why."""
        nodes = []
        for node, survey in self.surveys.items():
            if found := obstacle(survey):
                self.report([node], found.status, found.why)
            else:
                nodes.append(node)
        return self.with_tools(nodes, *self.check.needs)

    def with_tools(self, nodes: Sequence[str], *tools: str) -> list[str]:
        for node in nodes:
            missing = self.surveys[node].missing_tools
            if why := next((missing[tool] for tool in tools if tool in missing), None):
                self.report_missing_tool([node], why)
        return [node for node in nodes if self.surveys[node].has(*tools)]

    def like_groups(self, nodes: Iterable[str]) -> list[list[str]]:
        """Like nodes together. A group of partners alone has nothing to prove."""
        groups = defaultdict(list)
        for node in nodes:
            groups[self.surveys[node].kind].append(node)
        return [group for group in groups.values() if self.without_partners(group)]

    def rendezvous(self, nodes: Sequence[str]) -> Rendezvous:
        hosts = [self.surveys[node].host for node in nodes] if len(nodes) > 1 else ["127.0.0.1"]
        port = self.settings.port + next(self.found.port_offsets)
        return Rendezvous(list(nodes), hosts, port, secrets.token_hex(8))

    def run(self, groups: Sequence[Mapping[str, Task[R]]], seconds: float) -> dict[str, Answer[R]]:
        """All groups at once. The nodes of a group work together."""
        return self.context.launcher.run(groups, seconds)

    def progress(self, text: str) -> None:
        self.context.progress(f"{self.name}: {text}")

    def report(
        self,
        nodes: Iterable[str],
        status: Status,
        message: str,
        action: Action = Action.NONE,
        device: str | None = None,
        evidence: Sequence[str] = (),
        wrong_result: bool = False,
    ) -> None:
        finding = Finding(
            self.name, status, message, action, device, tuple(evidence), wrong_result=wrong_result
        )
        for node in nodes:
            self.found.add(node, finding)

    def report_missing_tool(self, nodes: Iterable[str], why: str) -> None:
        for node in nodes:
            required = self.context.required_of(node, self.request.named)
            self.found.add(node, needs.missing_tool(self.name, why, required))

    def report_uncompared(self, nodes: Iterable[str], message: str, otherwise: Status = Status.SKIP) -> None:
        """With nothing to compare it with, a node that owes this check stays `unknown`."""
        unsurveyed = (report for node, report in self.found.reports.items() if node not in self.surveys)
        gone = [report for report in unsurveyed if report.node in self.context.partners]
        if why := next((finding.message for report in gone for finding in report.findings), None):
            message += f"; {fold(report.node for report in gone)} dropped out: {why}"
        for node in nodes:
            self.report([node], Status.UNKNOWN if self.is_owed_by(node) else otherwise, message)

    def report_shared(
        self, status: Status, message: str, action: Action = Action.NONE, device: str | None = None
    ) -> None:
        """About the fabric, the file system or the whole set. It drains no node."""
        self.found.shared.append(Finding(self.name, status, message, action, device))

    def has_verdict(self, node: str) -> bool:
        return any(finding.check == self.name for finding in self.found.reports[node].findings)

    def measure(self, node: str | None, measurement: Measurement, together: int) -> None:
        """`together` nodes worked on it. With no node, it is the figure of them all."""
        profiles = Counter(self.surveys[name].profile for name in ([node] if node else self.subjects))
        profile = profiles.most_common(1)[0][0]
        self.found.samples.append(Sample(measurement._replace(check=self.name), profile, together, node))

    def keep_raw(self, file_name: str, content: object) -> None:
        self.found.raw[file_name] = codec.encode(content)
