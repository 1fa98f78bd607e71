"""Old forms, for the sweeper that is being replaced."""

from typing import Any

from slurm_gpucheck.deep.context import RunContext
from slurm_gpucheck.deep.node_checks import NodeChecks, NodeResult
from slurm_gpucheck.model.results import Report
from slurm_gpucheck.remote import codec
from slurm_gpucheck.remote.task import Answer


class _Old(RunContext):
    def _replace(self, **fields: Any) -> Any:
        return RunContext(*self)._replace(partners=fields["trusted"])


class _Launcher:
    def __init__(self, steps: Any, forgive: Any) -> None:
        self.steps, self.forgive = steps, forgive

    def run(self, groups: Any, seconds: float) -> Any:
        if not any(isinstance(task, NodeChecks) for group in groups for task in group.values()):
            return self.steps.run(groups, seconds)
        old = [
            {n: {"op": "suite", "forgive": n in self.forgive, **codec.encode(t)} for n, t in group.items()}
            for group in groups
        ]
        return {
            n: Answer(NodeResult(Report.from_json(a.value["report"]), a.value["profile"])) if a.value else a
            for n, a in self.steps.run(old, seconds).items()
        }

    def program(self, *arguments: Any) -> Any:
        return self.steps.program(*arguments)


def Setting(config: Any, steps: Any, switches: Any, causes: Any, forgive: Any, whole_node: bool) -> Any:
    owed = {node: frozenset([check]) for node, check in causes.items()}
    launcher: Any = _Launcher(steps, forgive)
    return _Old(config, launcher, switches, owed=owed, whole_node=whole_node)
