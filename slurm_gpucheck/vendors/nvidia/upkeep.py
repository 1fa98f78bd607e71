"""NVIDIA's versions, its reset and its bug report."""

import gzip
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.model.software import RuntimeDevice, Software
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.probes import programs
from slurm_gpucheck.system import process
from slurm_gpucheck.system.locations import find_program
from slurm_gpucheck.vendors.facts import distinct
from slurm_gpucheck.vendors.nvidia import cuda_libraries
from slurm_gpucheck.vendors.nvidia.cuda_libraries import Libraries

MODEL_WORD = "NVIDIA"
FACTS = tuple(
    """cuda_runtime cuda_toolkit nccl nccl_plugin fabric_manager cuda_driver inforom persistence mig
    compute_mode""".split()
)
RESET_FAILURE = ""
REPORT_PROGRAM, REPORT_FILE = "nvidia-bug-report.sh", "nvidia-bug-report.log"
_MOST_REPORT_BYTES = 64 << 20


def reset_command() -> tuple[str, ...]:
    return ("nvidia-smi", "--gpu-reset")


def software(node: Snapshot, start_runtime: bool) -> Software:
    options = ["--devices"] if start_runtime else []
    ended = process.run(process.python(cuda_libraries.__name__, *options), 60)
    libraries = Libraries.parse(ended.output.splitlines()[-1]) if ended.code == 0 else Libraries()
    newest_cuda = max(node.driver.cuda or 0, libraries.driver)  # a compatibility package raises it
    cuda_home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    host_facts = {
        "cuda_runtime": _dotted(libraries.runtime),
        "cuda_toolkit": _program_version("nvcc", r"\bV([\d.]+)", f"{cuda_home}/bin"),
        "nccl": libraries.nccl,
        "nccl_plugin": libraries.nccl_plugin,
        "fabric_manager": _program_version("nv-fabricmanager", r"(\d+\.[\d.]+)", "/usr/bin"),
    }
    gpu_facts = {
        "cuda_driver": _dotted(newest_cuda),
        "inforom": distinct(gpu.inforom for gpu in node.gpus),
        "persistence": distinct(gpu.persistence for gpu in node.gpus),
        "mig": distinct(gpu.mig_mode for gpu in node.gpus),
        "compute_mode": distinct(gpu.compute_mode for gpu in node.gpus),
    }
    driver = node.driver.version or ""
    findings = list(_conflicts(driver, host_facts["fabric_manager"], libraries.runtime, newest_cuda))
    if ended.code != 0:
        text = f"CUDA's libraries could not be read: {ended.why}"
        findings.append(Finding("libraries", Status.UNKNOWN, text))
    elif start_runtime:
        findings.append(_cuda_verdict(node, libraries))
    devices = tuple(RuntimeDevice(*device) for device in libraries.devices)
    return Software(host_facts, gpu_facts, tuple(findings), devices)


def _conflicts(driver: str, fabric_manager: str, runtime: int, newest_cuda: int) -> Iterator[Finding]:
    """Within one major release, a newer runtime works on an older driver."""
    if newest_cuda and runtime // 1000 > newest_cuda // 1000:
        text = f"CUDA runtime {_dotted(runtime)} cannot run on driver {driver}"
        yield Finding(
            "cuda_runtime", Status.FAIL, f"{text}, which runs up to {_dotted(newest_cuda)}", Action.CONFIG
        )
    if fabric_manager and driver and fabric_manager != driver:
        text = f"fabric manager {fabric_manager} does not match driver {driver}"
        yield Finding("fabric_manager", Status.FAIL, text, Action.CONFIG)


def _cuda_verdict(node: Snapshot, libraries: Libraries) -> Finding:
    if not node.gpus:
        return Finding("cuda", Status.UNKNOWN, "this node shows no NVIDIA GPU, so there is no CUDA to verify")
    if libraries.cuda_problem:
        return Finding("cuda", Status.FAIL, libraries.cuda_problem, Action.CONFIG)
    count = len(libraries.devices)
    may_differ = "CUDA_VISIBLE_DEVICES" in os.environ or any(gpu.mig_mode for gpu in node.gpus)
    if count != len(node.gpus) and not may_differ:
        return Finding(
            "cuda", Status.FAIL, f"CUDA shows {counted(count, 'GPU')}, NVML {len(node.gpus)}", Action.CONFIG
        )
    return Finding("cuda", Status.PASS, f"CUDA starts, and shows {counted(count, 'GPU')}")


def _dotted(cuda_version: int) -> str:
    return f"{cuda_version // 1000}.{cuda_version % 1000 // 10}" if cuda_version else ""


def _program_version(program: str, pattern: str, usual_folder: str) -> str:
    path = shutil.which(program, path=f"{os.environ.get('PATH', '')}:{usual_folder}")
    found = re.search(pattern, process.run([path, "--version"], 10).output) if path else None
    return found[1] if found else ""


def report(seconds: float) -> str:
    program = find_program(REPORT_PROGRAM)
    if program is None:
        return ""
    with tempfile.TemporaryDirectory() as folder:
        try:
            # Safe mode leaves out the queries that can hang on a broken GPU.
            done = programs.run(["env", f"--chdir={folder}", program, "--safe-mode"], seconds)
            text = _text_in(Path(folder))
        except (OSError, EOFError) as error:
            raise GpucheckError(str(error)) from None
    if not text:
        raise GpucheckError(f"it wrote no report, and said: {done.first_line}")
    return text


def _text_in(folder: Path) -> str:
    """The script compresses its report only where gzip is installed."""
    for path in folder.glob("nvidia-bug-report.log*"):
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            data = file.read(_MOST_REPORT_BYTES + 1)
        if len(data) > _MOST_REPORT_BYTES:
            raise OSError(f"its report is larger than {_MOST_REPORT_BYTES >> 20} MiB")
        return data.decode(errors="replace")
    return ""
