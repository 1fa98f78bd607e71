"""The programs and Python packages that deep checks need."""

import importlib.util
import shutil
import sys
from collections.abc import Collection

from slurm_gpucheck.deep.gpu import library
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.vendors import programs

GPU_LIBRARY = "cupy or torch"  # as a tool: either library, if it can load this node's GPUs
_NEWEST_CUDA_EXTRA = 13


def is_installed(tool: str) -> bool:
    """`tool` is a program, or a top-level Python package."""
    if tool == GPU_LIBRARY:
        return library.installed() is not None
    return bool(shutil.which(tool) or (tool.isidentifier() and importlib.util.find_spec(tool)))


def pip_line(cuda: int | None = None) -> str:
    """What gives a GPU node its libraries. `cuda` is the newest that its driver runs, such as 12080."""
    if own_line := programs.toolkit().torch_install:
        return own_line
    major = min(_NEWEST_CUDA_EXTRA, cuda // 1000) if cuda else _NEWEST_CUDA_EXTRA
    return f'{sys.prefix}/bin/pip install "slurm-gpucheck[cuda{major},torch]"'


def describe_missing(tool: str, cuda: int | None = None) -> str:
    toolkit = programs.toolkit()
    first_choice = "CuPy" if toolkit.runs_cupy else f"PyTorch for {toolkit.name}"
    known = {
        GPU_LIBRARY: f"{first_choice} is not installed; run: {pip_line(cuda)}",
        "cupy": f"CuPy is not installed; run: {pip_line(cuda)}",
        "torch": f"PyTorch is not installed; run: {pip_line(cuda)}",
        "ib_write_bw": "ib_write_bw was not found: install perftest",
    }
    return known.get(tool, f"{tool} was not found: install it")


def missing_tool(check: str, why: str, required: Collection[str]) -> Finding:
    """A missing tool keeps out only a node that has to pass that check."""
    return Finding(check, Status.UNKNOWN if check in required else Status.SKIP, why)
