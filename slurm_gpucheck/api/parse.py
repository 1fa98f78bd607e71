"""Judging the output of outside tools."""

import os

from slurm_gpucheck.model.results import Report
from slurm_gpucheck.system.files import MIB, read_text
from slurm_gpucheck.system.locations import node_name
from slurm_gpucheck.tools.registry import all_tools, tool_named

MAX_OUTPUT_BYTES = 64 * MIB


def parse(tool: str, file: str | os.PathLike[str]) -> Report:
    """Judges the saved output of an outside tool. Empty, cut-off or foreign output is `unknown`."""
    tool_named(tool)  # a wrong name must not wait for standard input
    return parse_text(tool, read_text(file, MAX_OUTPUT_BYTES, errors="replace"))


def parse_text(tool: str, text: str) -> Report:
    """Judges the output of an outside tool, given as a string."""
    findings, measurements = tool_named(tool).judge(text)
    return Report(node_name(), tuple(findings), tuple(measurements), deep=True)


def tool_names() -> list[str]:
    """The outside tools whose output `parse` can judge."""
    return sorted(all_tools())
