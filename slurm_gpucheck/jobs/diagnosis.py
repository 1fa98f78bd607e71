"""The answer about one job: its state, the cause, and the ranks at fault."""

from dataclasses import dataclass, field
from typing import Any

from slurm_gpucheck.model.results import SCHEMA, Word


class State(Word):
    HEALTHY = "healthy"
    HUNG = "hung"
    SLOW = "slow"
    FAILED = "failed"
    UNKNOWN = "unknown"

    @property
    def exit_code(self) -> int:
        return {"healthy": 0, "slow": 1, "hung": 2, "failed": 2, "unknown": 3}[self.value]


class Cause(Word):
    NONE = "none"
    APPLICATION = "application"
    GPU = "gpu"
    NETWORK = "network"
    HOST = "host"
    STORAGE = "storage"
    UNKNOWN = "unknown"


class Confidence(Word):
    LOW = "low"  # the evidence allows other readings
    MEDIUM = "medium"  # inferred, as from the one rank that is silent
    HIGH = "high"  # stated by the evidence, or shown by two sources


@dataclass(frozen=True)
class Culprit:
    """A rank or a node that the evidence points to. Never one that only waited for another."""

    rank: int | None  # the global rank
    node: str | None
    device: str | None  # "GPU 3", a PCI address or a NIC's name
    evidence: str  # one line that says why
    # Whether the node deserves a test. False for the job's own faults, which blame no node.
    suspect_node: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            "rank": self.rank,
            "node": self.node,
            "device": self.device,
            "evidence": self.evidence,
            "suspect_node": self.suspect_node,
        }


@dataclass(frozen=True)
class RankGroup:
    """Ranks that look alike, as `clush -b` groups nodes."""

    ranks: tuple[int, ...]
    description: str  # such as "running, in all_reduce (train.py:41)"
    nodes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"ranks": list(self.ranks), "description": self.description, "nodes": list(self.nodes)}


@dataclass(frozen=True)
class RankFigures:
    """One cell of the heat maps. Each key of `figures` is the title of a map, such as "CPU (%)"."""

    rank: int
    node: str | None = None
    device: str | None = None
    figures: dict[str, float] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {"rank": self.rank, "node": self.node, "device": self.device, "figures": self.figures}


@dataclass(frozen=True)
class Diagnosis:
    state: State
    cause: Cause
    confidence: Confidence
    summary: str  # a sentence or two; says so when the evidence singles out no rank
    culprits: tuple[Culprit, ...] = ()
    advice: tuple[str, ...] = ()  # what to do, one step each
    evidence: tuple[str, ...] = ()  # what else was seen, about the job as a whole
    groups: tuple[RankGroup, ...] = ()
    ranks: tuple[RankFigures, ...] = ()
    unread: tuple[str, ...] = ()  # each source that could not be read, and why
    job: str | None = None  # Slurm's id
    nodes: tuple[str, ...] = ()  # all of the job's nodes
    missing_ranks: tuple[int, ...] = ()  # of a running job: those for which no process was found

    @property
    def exit_code(self) -> int:
        return self.state.exit_code

    @property
    def suspect_nodes(self) -> list[str]:
        """The nodes that deserve a test."""
        return sorted({culprit.node for culprit in self.culprits if culprit.node and culprit.suspect_node})

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "job": self.job,
            "state": self.state.value,
            "cause": self.cause.value,
            "confidence": self.confidence.value,
            "summary": self.summary,
            "culprits": [culprit.to_json() for culprit in self.culprits],
            "advice": list(self.advice),
            "evidence": list(self.evidence),
            "groups": [group.to_json() for group in self.groups],
            "ranks": [rank.to_json() for rank in self.ranks],
            "unread": list(self.unread),
            "nodes": list(self.nodes),
            "missing_ranks": list(self.missing_ranks),
        }
