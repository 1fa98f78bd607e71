"""Starting tasks on nodes, with srun."""

import re

from slurm_gpucheck.slurm.commands.base import Commands, host_list
from slurm_gpucheck.slurm.model import LaunchFailure, StepRequest

_NOT_LAUNCHED = re.compile(r"Task launch for \S+ failed on node (\S+): (.*)")


class StepCommands(Commands):
    def step_command(self, step: StepRequest) -> list[str]:
        place = [f"--jobid={step.job_id}", "--overlap", "--whole"] if step.job_id else ["--no-allocate"]
        if step.mpi:
            coupling = [f"--mpi={self.runner.settings.mpi}", "--kill-on-bad-exit=1"]
        else:
            coupling = ["--mpi=none", "--kill-on-bad-exit=0"]
        return [
            self.runner.program("srun"),
            *place,
            *coupling,
            f"--nodelist={host_list(step.nodes)}",
            f"--nodes={len(step.nodes)}",
            f"--ntasks={len(step.nodes) * step.tasks_per_node}",
            f"--ntasks-per-node={step.tasks_per_node}",
            "--job-name=gpucheck",
            "--cpu-bind=none",
            "--no-kill",
            "--wait=0",
            "--quiet",
            "--export=ALL",
            "--chdir=/",
            *step.command,
        ]

    def step_environment(self) -> dict[str, str]:
        return self.runner.environment_outside_job()

    def launch_failure(self, line: str) -> LaunchFailure | None:
        found = _NOT_LAUNCHED.search(line)
        return LaunchFailure(found[1], found[2]) if found else None
