"""Trying a config before it goes out to the nodes."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.api.context import load_config
from slurm_gpucheck.model.results import SCHEMA, Status


class ValidConfig(NamedTuple):
    path: str
    exists: bool  # only the default path may be absent, and then every setting has its default
    mode: str
    profiles: Sequence[str]

    @property
    def status(self) -> Status:
        return Status.PASS if self.exists else Status.WARN

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, "status": self.status.value} | self._asdict()


def validate(file: str | os.PathLike[str] | None = None) -> ValidConfig:
    """Reads a config in full, by default this host's. Raises ConfigError, which names the key at fault."""
    config = load_config(file)
    return ValidConfig(config.path, os.path.exists(config.path), config.mode, list(config.profiles))
