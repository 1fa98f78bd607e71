"""Finding the nodes whose software, firmware, modes or config differ."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tomli_w

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import SCHEMA, Finding, Report, Status, worst
from slurm_gpucheck.remote.task import Answer
from slurm_gpucheck.review import drift
from slurm_gpucheck.review.inventory import Inventory, TakeInventory
from slurm_gpucheck.review.inventory_collection import collect
from slurm_gpucheck.system.files import write_bytes
from slurm_gpucheck.system.locations import node_name


class ConfigcheckResult(NamedTuple):
    reports: Sequence[Report]  # one for each node
    inventories: Mapping[str, Inventory]  # of the nodes that could be read
    majorities: Mapping[str, drift.Facts]  # by group

    @property
    def status(self) -> Status:
        return worst(report.status for report in self.reports)

    def to_json(self) -> dict[str, Any]:
        nodes = []
        for report in self.reports:
            found: dict[str, Any] = {"facts": None, "devices": None}
            if inventory := self.inventories.get(report.node):
                devices = [device._asdict() for device in inventory.devices]
                found = {"facts": inventory.facts, "devices": devices}
            nodes.append(report.to_json() | found)
        return {"schema": SCHEMA, "status": self.status.value, "nodes": nodes}


def configcheck(
    nodes: str = "",
    *,
    partition: str = "",
    golden: str | os.PathLike[str] | None = None,
    save_golden: str | os.PathLike[str] | None = None,
    compare: bool = True,
    local: bool = False,
    config: Config | None = None,
) -> ConfigcheckResult:
    """Reads a host list, or all nodes, and compares each with its peers' majority or with a golden file.

    `local` reads this node alone, with no Slurm, and also starts CUDA or ROCm.
    """
    config = config or load_config()
    expected = drift.load_golden(golden) if golden else None
    if local:
        answers = {node_name(): Answer(TakeInventory(start_runtime=True).run(config))}
    else:
        answers = collect(config, connect(config), nodes, partition)
    inventories = drift.with_groups({node: answer.value for node, answer in answers.items() if answer.value})
    majorities = drift.majorities(inventories.values())
    configs = {inventory.facts["config"]: inventory.settings for inventory in inventories.values()}

    reports = []
    for node, answer in answers.items():
        inventory = inventories.get(node)
        if inventory is None:
            reports.append(Report(node, (Finding("configcheck", Status.UNKNOWN, answer.problem),)))
            continue
        findings = list(inventory.findings)
        if inventory.gpus_hidden and not any(finding.status is Status.UNKNOWN for finding in findings):
            text = "some of its GPUs are hidden from this process, so their facts were not read"
            findings.append(Finding("configcheck", Status.UNKNOWN, text))
        if compare and expected:
            findings += drift.against_golden(inventory, expected)
        elif compare:
            findings += drift.differences(inventory, majorities[inventory.group], configs)
        reports.append(Report(node, tuple(findings)))

    if save_golden:
        if not inventories:
            raise GpucheckError(
                f"no node could be read, so {save_golden} was not written: {reports[0].reason}"
            )
        write_bytes(save_golden, tomli_w.dumps(majorities).encode())
    return ConfigcheckResult(reports, inventories, majorities)
