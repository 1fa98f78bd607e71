"""The `[jobs]` table: what a job may ask of the hooks."""

from slurm_gpucheck.config.schema import Section, setting
from slurm_gpucheck.model.errors import ConfigError


class JobSettings(Section):
    table = "jobs"

    allow_deep: bool = setting(
        False, "Whether `--gpucheck=deep` has the prolog test the job's own GPUs under load."
    )
    allow_skip: bool = setting(False, "Whether `--gpucheck=skip` lets a job start without the checks.")
    users: tuple[str, ...] = setting((), "The users who may ask for either. Empty: everyone.")
    deep_checks: tuple[str, ...] = setting(
        ("memory", "compute"), "What `deep` runs.", choices=("memory", "compute", "bandwidth")
    )
    deep_seconds: float = setting(
        0.8, "Seconds of `compute`. Starting the GPUs and `memory` take about two more.", least=0.1, most=10
    )

    def verify(self, where: str) -> None:
        if not self.deep_checks:
            raise ConfigError(f"{where}.deep_checks is empty: name a check, or set allow_deep = false")
