"""Does this machine have the libraries and programs that the deep checks use?"""

import importlib.util
import mmap
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.config.scan import ScanSettings
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.setup.diagnosis import Diagnosis, fault, good, skipped, warning
from slurm_gpucheck.slurm.backends import connect

_NEWEST_CUDA = 13000


class Tool(NamedTuple):
    name: str
    is_installed: bool
    checks: tuple[str, ...]  # the deep checks that use it
    applies: bool  # whether this machine has the hardware that those checks test
    fix: str


def diagnose_tools(config: Config, node: Snapshot, has_gpus: bool) -> Iterator[Diagnosis]:
    nccl_tests = shutil.which(os.path.join(config.section(ScanSettings).nccl_tests, "all_reduce_perf"))
    for tool in _tools(node, has_gpus, has_nccl_tests=bool(nccl_tests)):
        yield _presence(tool, config)
    if nccl_tests:
        yield _nccl_tests(nccl_tests, config)
    if _has_module("pyslurm"):
        yield good("pyslurm", "installed; the sweeper logs whether it works with this Slurm")
    else:
        yield skipped("pyslurm", "not installed, so the sweeper uses Slurm's commands")


def _tools(node: Snapshot, has_gpus: bool, has_nccl_tests: bool) -> list[Tool]:
    cupy = f"cupy-cuda{(node.driver.cuda or _NEWEST_CUDA) // 1000}x[ctk]"
    torch_checks = ("straggler", "train") if has_nccl_tests else ("nccl", "straggler", "train")
    tcp_tool = "tcp_stream" if shutil.which("tcp_stream") else "iperf3"
    return [
        Tool("cupy", _has_module("cupy"), ("memory", "compute", "bandwidth"), has_gpus, _pip(cupy)),
        Tool("torch", _has_module("torch"), torch_checks, has_gpus, _pip("torch")),
        _program("dcgmi", "dcgm", has_gpus, "datacenter-gpu-manager"),
        _program(tcp_tool, "net", has_gpus, "iperf3"),
        _program("ib_write_bw", "rdma", bool(node.network.ports), "perftest"),
        _program("fio", "storage", True, "fio"),
    ]


def _has_module(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def _pip(package: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", package])


def _program(name: str, check: str, applies: bool, package: str) -> Tool:
    return Tool(name, bool(shutil.which(name)), (check,), applies, f"apt-get install {package}  # or dnf")


def _presence(tool: Tool, config: Config) -> Diagnosis:
    if tool.is_installed:
        return good(tool.name, f"installed, for {', '.join(tool.checks)}")
    suite = config.section(SweeperSettings).checks
    in_suite = ", ".join(check for check in tool.checks if check in suite)
    if not tool.applies or not in_suite:
        return skipped(tool.name, f"not installed; only for {', '.join(tool.checks)}", tool.fix)
    if "checks" in config.tables.get(SweeperSettings.table, {}):
        return fault(
            tool.name, f"not installed, but [sweeper] checks names {in_suite}: no node returns", tool.fix
        )
    message = f"not installed: tests skip {in_suite}, and a node whose fault needs that cannot return"
    return warning(tool.name, message, tool.fix)


def _nccl_tests(program: str, config: Config) -> Diagnosis:
    """Across nodes it needs MPI: in the program, and in Slurm."""
    if not _may_use_mpi(program):
        return _without_nccl_tests(f"{program} was built without MPI", "build nccl-tests with `make MPI=1`")
    wanted = config.section(SlurmSettings).mpi
    with suppress(SlurmError):  # the check `slurm` reports that
        plugins = connect(config).mpi_plugins()
        if wanted not in plugins:
            fix = f"install Slurm's {wanted} plugin, or set [slurm] mpi to one of {', '.join(plugins)}"
            return _without_nccl_tests(f"Slurm has no MPI plugin {wanted}", fix)
    return good("nccl-tests", f"{program} can run across nodes")


def _without_nccl_tests(cause: str, fix: str) -> Diagnosis:
    if _has_module("torch"):
        return warning("nccl-tests", f"{cause}, so `nccl` uses PyTorch across nodes", fix)
    return warning("nccl-tests", f"{cause} and PyTorch is missing, so `nccl` cannot run across nodes", fix)


def _may_use_mpi(program: str) -> bool:
    """A program that is linked to MPI names MPI_Init. A site's wrapper script could start anything."""
    try:
        with open(program, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return content[:4] != b"\x7fELF" or content.find(b"MPI_Init") >= 0
    except (OSError, ValueError):
        return True
