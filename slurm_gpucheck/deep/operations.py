"""What the controlling side can ask of a node. Each operation takes the node's config, and returns JSON."""

import importlib
import json
import os
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from slurm_gpucheck.config import Config
from slurm_gpucheck.remote.task import Task

# Name -> module and function, imported on use.
OPERATIONS = {
    "survey": "deep.fabric.survey:survey",
    "suite": "deep.suite:operation",
    "net": "deep.fabric.throughput:tcp",
    "rdma": "deep.fabric.throughput:rdma",
    "rails": "deep.fabric.rail_probe:probe",
    "ranks": "deep.fabric.ranks:run",
    "nccl-tests": "deep.fabric.ranks:nccl_tests",
    "exec": "deep.operations:become",
    "storage": "deep.storage.workloads:run",
    "ingest": "deep.storage.ingest:run",
    "evidence": "deep.repair:evidence",
    "reset": "deep.repair:reset",
    "repaired": "deep.repair:repaired",
}


@dataclass(frozen=True)
class Operation(Task[Any]):
    request: dict[str, Any]

    @property
    def has_heartbeat(self) -> bool:  # type: ignore[override]
        return bool(self.request["op"] != "exec")

    def run(self, config: Config) -> Any:
        return json.loads(json.dumps(perform(config, self.request)))


def perform(config: Config, task: Mapping[str, Any]) -> Any:
    module, _, name = OPERATIONS[task["op"]].partition(":")
    operation = getattr(importlib.import_module(f"slurm_gpucheck.{module}"), name)
    return operation(config, **{key: value for key, value in task.items() if key != "op"})


def become(config: Config, command: list[str], env: dict[str, str]) -> NoReturn:
    """MPI needs the very process that Slurm started. The task's alarm outlives the exec, and ends a hang."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    os.execvpe(command[0], command, env | dict(os.environ))
