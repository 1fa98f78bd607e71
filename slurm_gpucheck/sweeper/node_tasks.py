"""The small tasks that the sweeper and `release` run on a node."""

from dataclasses import dataclass
from typing import Any

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.results import GpuIdentity
from slurm_gpucheck.node import boot_proof, evidence, fast_checks, journal, latches
from slurm_gpucheck.node.journal import Entry
from slurm_gpucheck.probes import host, saved
from slurm_gpucheck.remote.task import Task

SECONDS = 30.0


@dataclass(frozen=True)
class ReadJournal(Task[list[Entry]]):
    def run(self, config: Config) -> list[Entry]:
        return journal.read()


@dataclass(frozen=True)
class NodeEvidence:
    snapshot: dict[str, Any]  # in the saved format, which the history stores as it is
    gpus: tuple[GpuIdentity, ...]
    journal: list[Entry]


@dataclass(frozen=True)
class ReadEvidence(Task[NodeEvidence]):
    def run(self, config: Config) -> NodeEvidence:
        node = evidence.snapshot(config)
        return NodeEvidence(saved.to_json(node), fast_checks.report_of(node, []).gpus, journal.read())


@dataclass(frozen=True)
class ClearLatches(Task[None]):
    """A person's release: the node forgets its latched faults, and accepts its hardware as it is."""

    def run(self, config: Config) -> None:
        latches.clear()


@dataclass(frozen=True)
class RecordProof(Task[None]):
    """The node has passed the whole suite in this boot."""

    def run(self, config: Config) -> None:
        boot_proof.record(host.boot_id())


@dataclass(frozen=True)
class ReadBootId(Task[str]):
    def run(self, config: Config) -> str:
        return host.boot_id()
