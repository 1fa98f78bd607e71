"""What a fault means and what to do about it, from advice.toml."""

import functools
import os
from typing import Any, NamedTuple

from slurm_gpucheck.config import toml
from slurm_gpucheck.model.results import Finding
from slurm_gpucheck.system.files import MIB, read_text


class Advice(NamedTuple):
    check: str
    means: str  # empty for a site's own check
    steps: tuple[str, ...]


@functools.cache
def table() -> dict[str, Any]:
    return toml.parse(read_text(os.path.join(os.path.dirname(__file__), "advice.toml"), MIB))


def advice_for(finding: Finding, node: str) -> Advice:
    entry = table()["check"].get(finding.check, {})
    steps = [entry.get("do"), table()["action"][finding.action.value] if finding.action.rank else None]
    return Advice(finding.check, entry.get("means", ""), tuple(s.replace("NODE", node) for s in steps if s))
