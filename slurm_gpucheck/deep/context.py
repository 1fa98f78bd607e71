"""Where a run takes place: how its tasks reach the nodes, and what each node has to prove."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote.task import Answer, R, Task

Progress = Callable[[str], None]


def no_progress(text: str) -> None:
    """Shows nothing."""


class Launcher(Protocol):
    """remote.steps.Steps is one."""

    def run(self, groups: Sequence[Mapping[str, Task[R]]], seconds: float) -> dict[str, Answer[R]]: ...

    def program(self, nodes: Sequence[str], per_node: int, task: Task[object], seconds: float) -> str: ...


class ThisNode(NamedTuple):
    """The launcher of `gpucheck deep`, which has one node and no Slurm."""

    config: Config

    def run(self, groups: Sequence[Mapping[str, Task[R]]], seconds: float) -> dict[str, Answer[R]]:
        return {node: self._answer(task) for group in groups for node, task in group.items()}

    def _answer(self, task: Task[R]) -> Answer[R]:
        try:
            return Answer(task.run(self.config))
        except GpucheckError as error:
            return Answer(problem=str(error))

    def program(self, nodes: Sequence[str], per_node: int, task: Task[object], seconds: float) -> str:
        raise GpucheckError("a program across nodes needs `gpucheck scan`")


class RunContext(NamedTuple):
    config: Config
    launcher: Launcher
    switches: Mapping[str, str] = {}  # by node
    partners: Collection[str] = ()  # borrowed healthy nodes: they set the standard, and get no verdict
    owed: Mapping[str, frozenset[str]] = {}  # by node, checks that only a real comparison passes
    required: Mapping[str, frozenset[str]] = {}  # by node, more checks whose tools must be installed
    whole_node: bool = False  # the job holds every GPU of its nodes
    progress: Progress = no_progress
    may_drain: bool = False  # so a wrong result is latched on its node, whose hooks then keep it out
    racks: Mapping[str, str] = {}  # by node

    def required_of(self, node: str, named: Collection[str]) -> frozenset[str]:
        """The checks for which a missing tool is `unknown` on that node, and not `skip`."""
        return frozenset((*named, *self.owed.get(node, ()), *self.required.get(node, ())))
