"""The list of checks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.api.context import load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.results import SCHEMA
from slurm_gpucheck.review.reference import Entry, entries


class CheckList(NamedTuple):
    checks: Sequence[Entry]

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, "checks": [entry._asdict() for entry in self.checks]}


def checks(*, config: Config | None = None) -> CheckList:
    """Every check, with the mode and the thresholds that the config gives it."""
    config = config or load_config()
    listed = entries(config)
    if config.mode == "observe":  # it overrules each check's own mode
        listed = [entry._replace(mode="observe") if entry.mode == "enforce" else entry for entry in listed]
    return CheckList(listed)
