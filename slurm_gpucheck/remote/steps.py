"""Running tasks on nodes, as job steps."""

import math
import os
import sys
import sysconfig
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.remote import protocol
from slurm_gpucheck.remote.frames import Decoder
from slurm_gpucheck.remote.step import Cancelled, Owner, Step
from slurm_gpucheck.remote.task import Answer, R, Task
from slurm_gpucheck.slurm.backends import connect
from slurm_gpucheck.slurm.model import StepRequest
from slurm_gpucheck.system.hostlist import fold

__all__ = ["MAX_STEPS", "Cancelled", "Owner", "Steps"]

MAX_STEPS = 64  # at once; more groups than this share steps


class Steps:
    """With no job, tasks start outside any allocation (`srun -Z`): root may do so on drained nodes too."""

    def __init__(
        self,
        config: Config,
        job_id: str | None = None,
        stop: threading.Event | None = None,
        owner: Owner | None = None,
    ) -> None:
        self.slurm, self.job_id, self.owner = connect(config), job_id, owner
        self.command = config.section(SweeperSettings).command or _own_command()
        self.stop = stop or threading.Event()

    def each(self, nodes: Sequence[str], task: Task[R], seconds: float) -> dict[str, Answer[R]]:
        """The same task on nodes that do not depend on each other."""
        return self.run([{node: task} for node in nodes], seconds)

    def run(self, groups: Sequence[Mapping[str, Task[R]]], seconds: float) -> dict[str, Answer[R]]:
        """All groups at once. A group's nodes work together, so one that cannot start ends its group."""
        if not groups:
            return {}
        # Outside a job there is one step in all: the work is short, and each step costs a prolog.
        # In a user's job too, as each step uses up one of its step numbers.
        size = math.ceil(len(groups) / MAX_STEPS) if self.job_id and not self.owner else len(groups)
        shares = [groups[at : at + size] for at in range(0, len(groups), size)]
        with ThreadPoolExecutor(len(shares)) as pool:
            try:
                parts = list(pool.map(lambda share: self._run_share(share, seconds), shares))
            except KeyboardInterrupt:
                self.stop.set()
                raise
        return {node: answer for part in parts for node, answer in part.items()}

    def program(self, nodes: Sequence[str], per_node: int, task: Task[object], seconds: float) -> str:
        """The output of an MPI program, which the task starts in place of itself."""
        return "\n".join(self._step(dict.fromkeys(nodes, task), seconds, per_node, mpi=True).other_lines)

    def _run_share(self, groups: Sequence[Mapping[str, Task[R]]], seconds: float) -> dict[str, Answer[R]]:
        """Slurm aborts a step if one node does not launch, so the step is repeated without that node."""
        answers: dict[str, Answer[R]] = {}
        while groups:
            tasks = {node: task for group in groups for node, task in group.items()}
            output = self._step(tasks, seconds, 1, mpi=False)
            failures = filter(None, map(self.slurm.launch_failure, output.other_lines))
            not_launched = {failure.node: failure.why for failure in failures if failure.node in tasks}
            last_words = next(
                (line for line in reversed(output.other_lines) if line.strip()), "it fell silent"
            )
            for node, task in tasks.items():
                if node in output.values:
                    answers[node] = protocol.answer(task, output.values[node])
                elif not_launched and node not in not_launched:
                    problem = f"its partner {fold(not_launched)} did not start"
                    answers[node] = Answer(problem=problem, by_partner=True)
                else:
                    why = one_line(not_launched.get(node, last_words), 200)
                    answers[node] = Answer(problem=f"no answer: {why}", lost=True)
            if not not_launched:
                break
            unfinished = (group for group in groups if group.keys() - output.values.keys())
            groups = [group for group in unfinished if not_launched.keys().isdisjoint(group)]
        return answers

    def _step(self, tasks: Mapping[str, Task[object]], seconds: float, per_node: int, mpi: bool) -> Decoder:
        request = StepRequest((self.command, "node-task"), tuple(tasks), self.job_id, per_node, mpi)
        has_heartbeat = all(task.has_heartbeat for task in tasks.values())
        step = Step(self.slurm, request, self.owner, self.stop)
        return step.run(protocol.plan(tasks, seconds), seconds, has_heartbeat)


def _own_command() -> str:
    """The `gpucheck` that is running. Under the Python API, the running program is the caller's script."""
    if os.path.basename(sys.argv[0]) == "gpucheck":
        return os.path.abspath(sys.argv[0])
    return os.path.join(sysconfig.get_path("scripts"), "gpucheck")
