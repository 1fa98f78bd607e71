"""Does this machine have the libraries and programs that the deep checks use?"""

import mmap
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.config.scan import ScanSettings
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.deep import needs
from slurm_gpucheck.deep.gpu import library
from slurm_gpucheck.deep.gpu.library import Library
from slurm_gpucheck.deep.needs import is_installed
from slurm_gpucheck.deep.registry import all_deep_checks
from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.setup.diagnosis import Diagnosis, fault, good, skipped, warning
from slurm_gpucheck.slurm.backends import connect
from slurm_gpucheck.vendors import programs

_DEBIAN_PACKAGES = {
    "dcgmi": "datacenter-gpu-manager",
    "fio": "fio",
    "ib_write_bw": "perftest",
    "iperf3": "iperf3",
}


def diagnose_tools(config: Config, node: Snapshot, has_gpus: bool) -> Iterator[Diagnosis]:
    nccl_tests = shutil.which(os.path.join(config.section(ScanSettings).nccl_tests, "all_reduce_perf"))
    for tool, checks in _checks_by_tool(config, has_nccl_tests=bool(nccl_tests)).items():
        if tool == needs.GPU_LIBRARY:
            yield _gpu_library(checks, config, node, has_gpus)
        elif is_installed(tool):
            yield good(tool, f"installed, for {', '.join(checks)}")
        else:
            yield _missing(tool, checks, config, node, has_gpus)
    if nccl_tests:
        yield _nccl_tests(nccl_tests, config)
    if is_installed("pyslurm"):
        yield good("pyslurm", "installed; the sweeper logs whether it works with this Slurm")
    else:
        yield skipped("pyslurm", "not installed, so the sweeper uses Slurm's commands")


def _checks_by_tool(config: Config, has_nccl_tests: bool) -> dict[str, list[str]]:
    needed_by = defaultdict(list)
    for name, check in all_deep_checks(config).items():
        for tool in check.needs:
            needed_by[tool].append(name)
    # These two checks can each use either of two tools.
    needed_by["tcp_stream" if is_installed("tcp_stream") else "iperf3"].append("net")
    if not has_nccl_tests:
        needed_by["torch"].append("nccl")
    return needed_by


def _gpu_library(checks: Sequence[str], config: Config, node: Snapshot, has_gpus: bool) -> Diagnosis:
    name = "cupy" if programs.toolkit().runs_cupy else "gpu-library"
    found = library.installed()
    if found is None:
        return _missing(name, checks, config, node, has_gpus)
    if found is Library.CUPY:
        return good(name, f"installed, for {', '.join(checks)}")
    return good(name, f"PyTorch runs {', '.join(checks)}; only CuPy can test each SM")


def _missing(tool: str, checks: Sequence[str], config: Config, node: Snapshot, has_gpus: bool) -> Diagnosis:
    fix = _how_to_install(tool, node)
    suite = {name.strip().lower() for name in config.section(SweeperSettings).checks}
    # A machine with no GPU is most likely the sweeper's host, where no test runs.
    applies = bool(node.network.ports) if tool == "ib_write_bw" else has_gpus
    in_suite = ", ".join(check for check in checks if check in suite)
    if not applies or not in_suite:
        return skipped(tool, f"not installed; only for {', '.join(checks)}", fix)
    if config.section(SweeperSettings).has_own_suite:
        return fault(tool, f"not installed, but [sweeper] checks names {in_suite}: no node can return", fix)
    message = f"not installed: tests skip {in_suite}, and a node whose fault needs that cannot return"
    return warning(tool, message, fix)


def _how_to_install(tool: str, node: Snapshot) -> str:
    if tool in ("cupy", "gpu-library", "torch"):
        return needs.pip_line(node.driver.cuda)
    if tool in _DEBIAN_PACKAGES:
        return f"apt-get install {_DEBIAN_PACKAGES[tool]}  # or dnf"
    if tool == "rvs":  # its package's name and folder differ between releases of ROCm
        return "install AMD's ROCm Validation Suite, and put rvs on the PATH"
    return f"install {tool}"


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
    if is_installed("torch"):
        return warning("nccl-tests", f"{cause}, so `nccl` uses PyTorch across nodes", fix)
    return warning("nccl-tests", f"{cause} and PyTorch is missing, so `nccl` cannot run across nodes", fix)


def _may_use_mpi(program: str) -> bool:
    """A program that is linked to MPI names MPI_Init. A site's wrapper script could start anything."""
    try:
        with open(program, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return content[:4] != b"\x7fELF" or content.find(b"MPI_Init") >= 0
    except (OSError, ValueError):
        return True
