"""AMD's versions, its reset and amd-smi's report. Only the last two need ROCm."""

import os
import re
import time

from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.model.software import Software
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.system import process, sysfs
from slurm_gpucheck.system.locations import find_program, located, rooted, search_path
from slurm_gpucheck.vendors.amd import kfd, programs
from slurm_gpucheck.vendors.facts import distinct

MODEL_WORD = "AMD"
FACTS = tuple(
    "rocm rccl bad_page_threshold numa_balancing gpu_firmware compute_partition memory_partition".split()
)
RESET_FAILURE = "Failed to reset"
REPORT_PROGRAM, REPORT_FILE = "amd-smi", "amd-smi.log"
_REPORT_PARTS = ("version", "static", "firmware", "metric", "bad-pages", "xgmi")  # `process` would name users
_FIRMWARE = ("smc", "sos", "mec", "sdma")
_ROCMINFO_SECONDS = 60.0


def reset_command() -> tuple[str, ...]:
    return (_rocm_program("amd-smi") or "amd-smi", "reset", "--gpureset", "--gpu", "all")


def software(node: Snapshot, start_runtime: bool) -> Software:
    host_facts = {
        "rocm": sysfs.text(f"{_rocm_folder()}/.info/version") or "",
        "rccl": _rccl_version(),
        "bad_page_threshold": sysfs.text(rooted("/sys/module/amdgpu/parameters/bad_page_threshold")) or "",
        "numa_balancing": sysfs.text(rooted("/proc/sys/kernel/numa_balancing")) or "",
    }
    gpu_facts = {
        "gpu_firmware": distinct(_firmware_of(gpu.address) for gpu in node.gpus),
        "compute_partition": distinct(gpu.compute_partition for gpu in node.gpus),
        "memory_partition": distinct(gpu.memory_partition for gpu in node.gpus),
    }
    return Software(host_facts, gpu_facts, (_rocm_verdict(node),) if start_runtime else ())


def _rccl_version() -> str:
    header = sysfs.text(f"{_rocm_folder()}/include/rccl/rccl.h", 1 << 16) or ""
    return ".".join(re.findall(r"#define NCCL_(?:MAJOR|MINOR|PATCH) +(\d+)", header))


def _firmware_of(address: str) -> str | None:
    folder = f"{kfd.folder_of(address)}/fw_version"
    versions = {part: sysfs.text(f"{folder}/{part}_fw_version") for part in _FIRMWARE}
    return " ".join(f"{part}={version}" for part, version in versions.items() if version) or None


def _rocm_verdict(node: Snapshot) -> Finding:
    """rocminfo starts the runtime as a job would, and lists each partition as a GPU."""
    rocminfo = _rocm_program("rocminfo")
    if rocminfo is None:
        return Finding("rocm", Status.SKIP, "rocminfo is not installed, so ROCm was not started")
    ended = process.run([rocminfo], _ROCMINFO_SECONDS)
    if ended.code != 0:
        return Finding("rocm", Status.FAIL, f"ROCm does not start: {ended.why}", Action.CONFIG)
    count = len(re.findall(r"(?m)^ *Device Type: +GPU\b", ended.output))
    in_kfd = sum(len(gpu.tool_ids) for gpu in node.gpus)
    if count < in_kfd and not any(name in os.environ for name in programs.VARIABLES):
        return Finding(
            "rocm", Status.FAIL, f"ROCm shows {counted(count, 'GPU')}, KFD {in_kfd}", Action.CONFIG
        )
    return Finding("rocm", Status.PASS, f"ROCm starts, and shows {counted(count, 'GPU')}")


def report(seconds: float) -> str:
    program = _rocm_program(REPORT_PROGRAM)
    if program is None:
        return ""
    sections, deadline = [], time.monotonic() + seconds
    for part in _REPORT_PARTS:
        ended = process.run([program, part], max(1.0, deadline - time.monotonic()))
        sections.append(f"$ {REPORT_PROGRAM} {part}\n{ended.text or ended.why}\n")
    return "\n".join(sections)


def _rocm_folder() -> str:
    return located(os.environ.get("ROCM_PATH") or "/opt/rocm")


def _rocm_program(name: str) -> str | None:
    """ROCm's packages do not always put their programs on the PATH."""
    return find_program(name, f"{search_path()}:{_rocm_folder()}/bin")
