"""The programs and Python packages that deep checks need."""

import importlib.util
import shutil
from collections.abc import Collection

from slurm_gpucheck.model.results import Finding, Status

_IN_SOURCE = "in slurm-gpucheck's source folder run: pip install"
INSTALL_TORCH = f"{_IN_SOURCE} '.[torch]'"
_NEWEST_CUDA_EXTRA = 13


def is_installed(tool: str) -> bool:
    """`tool` is a program, or a top-level Python package."""
    return bool(shutil.which(tool) or (tool.isidentifier() and importlib.util.find_spec(tool)))


def install_cupy(cuda: int | None) -> str:
    """`cuda` is the newest CUDA that the driver runs, such as 12080."""
    major = min(_NEWEST_CUDA_EXTRA, cuda // 1000) if cuda else _NEWEST_CUDA_EXTRA
    return f"{_IN_SOURCE} '.[cuda{major}]'"


def describe_missing(tool: str, cuda: int | None = None) -> str:
    known = {
        "cupy": f"CuPy is not installed; {install_cupy(cuda)}",
        "torch": f"PyTorch is not installed; {INSTALL_TORCH}",
        "ib_write_bw": "ib_write_bw was not found: install perftest",
    }
    return known.get(tool, f"{tool} was not found: install it")


def missing_tool(check: str, why: str, required: Collection[str]) -> Finding:
    """A missing tool keeps out only a node that has to pass that check."""
    return Finding(check, Status.UNKNOWN if check in required else Status.SKIP, why)
