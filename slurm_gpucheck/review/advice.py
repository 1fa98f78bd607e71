"""What a fault means and what to do about it, from advice.toml."""

import functools
import os
from typing import Any, NamedTuple

from slurm_gpucheck.config import toml
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.review.optional_history import OptionalHistory
from slurm_gpucheck.system.files import MIB, read_text
from slurm_gpucheck.vendors import registry, upkeep


class Advice(NamedTuple):
    check: str
    means: str  # empty for a site's own check
    steps: tuple[str, ...]


@functools.cache
def table(vendor: str) -> dict[str, Any]:
    """The common advice, with that vendor's own over it. Other vendors add only their own checks."""
    merged = _read(os.path.join(os.path.dirname(__file__), "advice.toml"))
    own = {name: _read(path) for name, path in upkeep.advice_files().items()}
    for other in own.values():
        merged["check"] = other["check"] | merged["check"]
    if vendor in own:
        merged["action"] |= own[vendor]["action"]
        for check, entry in own[vendor]["check"].items():
            merged["check"][check] = merged["check"][check] | entry
    return merged


def _read(path: str) -> dict[str, Any]:
    return toml.parse(read_text(path, MIB))


def vendor_of(node: str, history: OptionalHistory) -> str:
    """By the GPUs that the history has seen there, or else by this machine's."""
    models = (card.model or "" for card in history.read(lambda reader: reader.gpus(node)))
    return upkeep.maker_of(models) or registry.vendor_of_this_node()


def advice_for(
    finding: Finding, node: str, vendor: str = registry.USUAL_VENDOR, sweeper_repairs: bool = False
) -> Advice:
    """With `sweeper_repairs`, the sweeper is about to reset or reboot the node, so nobody else should."""
    entry = table(vendor)["check"].get(finding.check, {})
    steps = [entry["do"]] if "do" in entry else []
    if sweeper_repairs and finding.action in (Action.RESET, Action.REBOOT):
        steps = ["Nothing yet: the sweeper is repairing the node, and then tests it."]
    elif finding.action is not Action.NONE and finding.status is Status.FAIL:
        steps.append(table(vendor)["action"][finding.action.value])
    address = finding.device or "ADDRESS"
    steps = [step.replace("NODE", node).replace("ADDRESS", address) for step in steps]
    return Advice(finding.check, entry.get("means", ""), tuple(steps))
