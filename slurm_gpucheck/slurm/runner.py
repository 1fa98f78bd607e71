"""Running one of Slurm's commands, with a deadline, in a hook's bare environment too."""

import os
import shutil
import subprocess
import time

from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.model.text import one_line

_USUAL_FOLDERS = (
    "/usr/bin:/usr/local/bin:/opt/slurm/bin:/usr/local/slurm/bin:/cm/shared/apps/slurm/current/bin"
)
# A person's defaults, such as SINFO_PARTITION, would change what we see or submit.
_PERSONAL = ("SINFO_", "SQUEUE_", "SCONTROL_", "SCANCEL_", "SBATCH_", "SALLOC_", "SACCT_")
_CONNECTION = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


class Runner:
    def __init__(
        self, settings: SlurmSettings, deadline: float | None = None, lock: int | None = None
    ) -> None:
        """`deadline`, on the monotonic clock, bounds all calls together.

        Each call inherits the file `lock`, so a write that outlives its caller still keeps a successor out.
        """
        self.settings, self.deadline, self.lock = settings, deadline, lock

    def program(self, name: str) -> str:
        folders = self.settings.bin_dir or f"{os.environ.get('PATH', '')}:{_USUAL_FOLDERS}".lstrip(":")
        found = shutil.which(name, path=folders)
        if not found:
            raise SlurmError(f"{name} was not found: set [slurm] bin_dir to its folder")
        return found

    def environment(self) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if not name.startswith(_PERSONAL)}
        if self.settings.conf:
            env.setdefault("SLURM_CONF", self.settings.conf)
        return env

    def environment_outside_job(self) -> dict[str, str]:
        """Without an enclosing job's variables, which srun and salloc would take for options."""
        return {
            name: value
            for name, value in self.environment().items()
            if name in _CONNECTION or not name.startswith(("SLURM", "SRUN_"))
        }

    def run(self, name: str, *arguments: str, stdin: str = "") -> str:
        """The command's output, with times as Unix seconds. Raises SlurmError."""
        return self.execute(name, [self.program(name), *arguments], stdin)

    def execute(self, name: str, command: list[str], stdin: str = "", with_stderr: bool = False) -> str:
        limit = self.settings.timeout_seconds
        if self.deadline is not None:
            limit = max(0.0, min(limit, self.deadline - time.monotonic()))
        try:
            done = subprocess.run(
                command,
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=self.environment() | {"SLURM_TIME_FORMAT": "%s"},
                timeout=limit,
                pass_fds=() if self.lock is None else (self.lock,),
            )
        except subprocess.TimeoutExpired:
            raise SlurmError(f"{name} gave no answer in {limit:.0f} s: is slurmctld up?") from None
        except OSError as error:
            raise SlurmError(f"{name} could not start: {error}") from None
        if done.returncode:
            said = "; ".join((done.stderr or done.stdout).strip().splitlines())
            raise SlurmError(f"{name} failed: {one_line(said, 300)}")
        return done.stdout + done.stderr if with_stderr else done.stdout
