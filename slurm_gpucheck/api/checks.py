"""The list of checks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.api.context import load_config
from slurm_gpucheck.config import Config, by_node
from slurm_gpucheck.model.results import SCHEMA
from slurm_gpucheck.review.reference import Entry, entries
from slurm_gpucheck.system.locations import node_name


class CheckList(NamedTuple):
    checks: Sequence[Entry]

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, "checks": [entry._asdict() for entry in self.checks]}


def checks(*, node: str | None = None, config: Config | None = None) -> CheckList:
    """Every check, with its mode and thresholds on a node, by default this host."""
    config = (config or load_config()).for_node(node or node_name())
    listed = []
    for entry in entries(config):
        is_only_observed = entry.mode == "enforce" and not by_node.enforces(config, entry.name)
        listed.append(entry._replace(mode="observe") if is_only_observed else entry)
    return CheckList(listed)
