"""What a fault means and what to do about it, from advice.toml."""

import functools
import os
from typing import Any, NamedTuple

from slurm_gpucheck.config import toml
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.system.files import MIB, read_text


class Advice(NamedTuple):
    check: str
    means: str  # empty for a site's own check
    steps: tuple[str, ...]


@functools.cache
def table() -> dict[str, Any]:
    return toml.parse(read_text(os.path.join(os.path.dirname(__file__), "advice.toml"), MIB))


def advice_for(finding: Finding, node: str, sweeper_repairs: bool = False) -> Advice:
    """With `sweeper_repairs`, the sweeper is about to reset or reboot the node, so nobody else should."""
    entry = table()["check"].get(finding.check, {})
    steps = [entry["do"]] if "do" in entry else []
    if sweeper_repairs and finding.action in (Action.RESET, Action.REBOOT):
        steps = ["Nothing yet: the sweeper is repairing the node, and then tests it."]
    elif finding.action is not Action.NONE and finding.status is Status.FAIL:
        steps.append(table()["action"][finding.action.value])
    address = finding.device or "ADDRESS"
    steps = [step.replace("NODE", node).replace("ADDRESS", address) for step in steps]
    return Advice(finding.check, entry.get("means", ""), tuple(steps))
