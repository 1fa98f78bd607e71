"""One pass of the checks over a set of nodes: what they share, and what they have found."""

import itertools
import random
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from slurm_gpucheck.baseline.model import Sample
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.scan import ScanSettings
from slurm_gpucheck.deep import operations
from slurm_gpucheck.deep.fabric.rendezvous import PORTS_PER_PARTY, Party
from slurm_gpucheck.deep.fabric.survey import Survey
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Action, Finding, Measurement, Report, Status
from slurm_gpucheck.remote.steps import Answer
from slurm_gpucheck.scan.request import Request

_PORTS = 2000
Task = dict[str, Any]


class Launcher(Protocol):
    def run(self, groups: Sequence[Mapping[str, Task]], seconds: float) -> dict[str, Any]: ...

    def program(self, nodes: Sequence[str], per_node: int, task: Task, seconds: float) -> str: ...


class ThisNode(NamedTuple):
    """The launcher of `gpucheck deep`, which has one node and no Slurm."""

    config: Config

    def run(self, groups: Sequence[Mapping[str, Task]], seconds: float) -> dict[str, Any]:
        answers = {}
        for node, task in (item for group in groups for item in group.items()):
            try:
                answers[node] = Answer(operations.perform(self.config, task))
            except GpucheckError as error:
                answers[node] = Answer(problem=str(error))
        return answers

    def program(self, nodes: Sequence[str], per_node: int, task: Task, seconds: float) -> str:
        raise GpucheckError("a program across nodes needs `gpucheck scan`")


class Setting(NamedTuple):
    """Where a run takes place."""

    config: Config
    launcher: Launcher
    switches: Mapping[str, str] = {}  # by node
    trusted: Collection[str] = ()  # borrowed partners: they take part in pairs, and get no verdict
    causes: Mapping[str, str] = {}  # by node, the check that drained it: only a real comparison clears that
    forgive: Collection[str] = ()  # nodes that are judged without their latched faults
    whole_node: bool = False
    progress: Callable[[str], None] = lambda text: None


class Session:
    def __init__(self, setting: Setting, request: Request, nodes: Sequence[str]) -> None:
        self.setting, self.request, self.nodes = setting, request, list(nodes)
        self.config, self.launcher, self.progress = setting.config, setting.launcher, setting.progress
        self.settings = request.settings(ScanSettings)
        self.surveys: dict[str, Survey] = {}  # of the nodes that still answer
        self.reports = {node: Report(node, deep=True) for node in nodes}
        self.shared: list[Finding] = []  # about the fabric, the file system or the whole set
        self.samples: list[Sample] = []
        self.pairs: list[dict[str, Any]] = []
        self.heat_map: dict[str, Any] | None = None
        self.raw: dict[str, Any] = {}  # by file name
        self.resolved: dict[str, dict[str, Any]] = {}  # tables, with the profile's presets applied
        slots = _PORTS // PORTS_PER_PARTY
        self._slots = (number % slots for number in itertools.count(random.randrange(slots)))

    @property
    def subjects(self) -> list[str]:
        return [node for node in self.surveys if node not in self.setting.trusted]

    def each(self, nodes: Iterable[str], task: Task, seconds: float) -> dict[str, Any]:
        return self.launcher.run([{node: task} for node in nodes], seconds)

    def party(self, nodes: Sequence[str]) -> Party:
        hosts = [self.surveys[node].host for node in nodes] if len(nodes) > 1 else ["127.0.0.1"]
        port = self.settings.port + PORTS_PER_PARTY * next(self._slots)
        return Party(list(nodes), hosts, port, secrets.token_hex(8))

    def kinds(self, nodes: Iterable[str]) -> list[list[str]]:
        """Like nodes together. A group of borrowed ones alone has nothing to prove."""
        groups = defaultdict(list)
        for node in nodes:
            groups[self.surveys[node].kind].append(node)
        return [group for group in groups.values() if set(group) - set(self.setting.trusted)]

    def add(self, node: str, *findings: Finding) -> None:
        self.reports[node] = self.reports[node]._replace(findings=self.reports[node].findings + findings)

    def say(
        self, nodes: Iterable[str], check: str, status: Status, message: str, action: Action = Action.NONE
    ) -> None:
        for node in nodes:
            self.add(node, Finding(check, status, message, action))

    def measure(self, node: str | None, measurement: Measurement, together: int) -> None:
        """`together` nodes worked on it. With no node, it is the figure of them all."""
        profiles = [self.surveys[n].profile for n in ([node] if node else self.subjects) if n in self.surveys]
        profile = Counter(profiles).most_common(1)[0][0] if profiles else ""
        self.samples.append(Sample(measurement, profile, together, node))

    def able(self, check: str, obstacle: Callable[[Survey], tuple[Status, str] | None]) -> list[str]:
        """The nodes that can run a check. The others are told why not."""
        able = []
        for node, survey in self.surveys.items():
            if found := obstacle(survey):
                self.say([node], check, *found)
            else:
                able.append(node)
        return able
