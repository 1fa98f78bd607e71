"""What the hooks cost the jobs of a cluster, from the nodes' own records."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.api.orders import Hosts, named_nodes
from slurm_gpucheck.config import Config
from slurm_gpucheck.hook.main import PHASES
from slurm_gpucheck.model.results import SCHEMA, Status
from slurm_gpucheck.node import hook_times as node_record
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.remote.task import Task

_SECONDS = 30.0
_NODES_IN_A_STEP = 256


@dataclass(frozen=True)
class ReadHookTimes(Task[dict[str, list[float]]]):
    since: float

    def run(self, config: Config) -> dict[str, list[float]]:
        return node_record.read(self.since)


class PhaseTimes(NamedTuple):
    phase: str
    runs: int
    p50_seconds: float
    p99_seconds: float
    max_seconds: float
    slowest_node: str


class HookTimes(NamedTuple):
    phases: Sequence[PhaseTimes]
    not_known: Mapping[str, str]  # by node, why it adds nothing

    @property
    def status(self) -> Status:
        return Status.PASS if self.phases and not self.not_known else Status.UNKNOWN

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "status": self.status.value,
            "phases": [phase._asdict() for phase in self.phases],
            "not_known": dict(self.not_known),
        }


def hook_times(nodes: Hosts = (), *, since: float = 0.0, config: Config | None = None) -> HookTimes:
    """The median, the 99th percentile and the longest time of each hook, by default on all nodes."""
    config = config or load_config()
    slurm, steps = connect(config), Steps(config)
    chosen = named_nodes(slurm, nodes) if nodes else slurm.nodes()
    not_known = {node.name: "it does not answer" for node in chosen if not node.answers}
    names = [node.name for node in chosen if node.answers]
    by_phase: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for first in range(0, len(names), _NODES_IN_A_STEP):
        share = names[first : first + _NODES_IN_A_STEP]
        for name, answer in steps.each(share, ReadHookTimes(since), _SECONDS).items():
            if not answer.value:
                not_known[name] = answer.problem or "no run of a hook is on record"
            for phase, seconds in (answer.value or {}).items():
                by_phase[phase][name] = seconds
    return HookTimes([_summary(phase, by_phase[phase]) for phase in PHASES if phase in by_phase], not_known)


def _summary(phase: str, by_node: Mapping[str, Sequence[float]]) -> PhaseTimes:
    ordered = sorted(seconds for runs in by_node.values() for seconds in runs)
    median, p99 = (ordered[math.ceil(len(ordered) * percent / 100) - 1] for percent in (50, 99))
    slowest = max(by_node, key=lambda node: max(by_node[node]))
    return PhaseTimes(phase, len(ordered), median, p99, ordered[-1], slowest)
