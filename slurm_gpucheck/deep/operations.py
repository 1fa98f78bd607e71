"""What the controlling side can ask of a node. Each operation takes the node's config, and returns JSON."""

import importlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from slurm_gpucheck.config import Config
from slurm_gpucheck.remote.task import Task

# Name -> module and function, imported on use.
OPERATIONS = {
    "suite": "deep.suite:operation",
    "evidence": "deep.repair:evidence",
    "reset": "deep.repair:reset",
    "repaired": "deep.repair:repaired",
}


@dataclass(frozen=True)
class Operation(Task[Any]):
    request: dict[str, Any]

    def run(self, config: Config) -> Any:
        return json.loads(json.dumps(perform(config, self.request)))


def perform(config: Config, task: Mapping[str, Any]) -> Any:
    module, _, name = OPERATIONS[task["op"]].partition(":")
    operation = getattr(importlib.import_module(f"slurm_gpucheck.{module}"), name)
    return operation(config, **{key: value for key, value in task.items() if key != "op"})
