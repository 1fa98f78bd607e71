"""What DCGM's health watches have seen, on a node where its host engine runs."""

import json
import re
from collections.abc import Iterator
from typing import Any

from slurm_gpucheck.probes import processes, programs
from slurm_gpucheck.system.locations import find_program

_WORDS = ("Healthy", "Warning", "Failure")


def is_available() -> bool:
    return bool(find_program("dcgmi") and processes.find("nv-hostengine"))


def read(seconds: float, stuck_marker: str) -> list[str]:
    """The overall word, then each incident's word and text. dcgmi exits 0 whatever the health."""
    done = programs.run(["dcgmi", "health", "-c", "-j"], seconds, stuck_marker)
    said = f"{done.output}\n{done.errors}"
    overall = re.search(rf"Overall Health\W+(?:value\W+)?({'|'.join(_WORDS)})", said)
    if overall:
        return [overall[1], *_incidents(done.output)]
    if re.search(r"(?i)watches (?:are )?not (?:enabled|set)|not (?:been )?configured|enable watches", said):
        programs.run(["dcgmi", "health", "-s", "a"], seconds, stuck_marker)  # the next check has samples
        return []
    raise OSError(f"dcgmi said: {done.first_line}")


def _incidents(output: str) -> list[str]:
    try:
        return list(_walk(json.loads(output), ""))
    except ValueError:
        return []


def _walk(node: Any, place: str) -> Iterator[str]:
    """dcgmi nests its table's cells under `children`, and breaks a long text into `overflow`."""
    if not isinstance(node, dict):
        return
    if node.get("value") in _WORDS[1:] and node.get("overflow"):
        yield f"{node['value']}: {place.strip()}: {' '.join(''.join(map(str, node['overflow'])).split())}"
    for name, child in node.items():
        yield from _walk(child, place if name in ("body", "children") else f"{place} {name}")
