"""A node's software, firmware, modes and config, for `configcheck`. This runs on the node."""

import hashlib
import json
import os
import platform
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from slurm_gpucheck import __version__
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.snapshot import Gpu, Snapshot
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.node import fast_checks
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.review.cuda_libraries import CudaDevice, Libraries
from slurm_gpucheck.system import process, sysfs

ABSENT = "none"
HOST_FACTS = tuple(
    """os kernel driver cuda_runtime cuda_toolkit nccl nccl_plugin nccl_env fabric_manager nic_firmware
    gpucheck mode config""".split()
)
# These cannot be read where a cgroup hides the GPUs.
GPU_FACTS = tuple(
    "cuda_driver gpu_count gpu_model vbios inforom persistence ecc mig compute_mode power_limit".split()
)
FACTS = HOST_FACTS + GPU_FACTS
# NVML's numbers for two of the modes, which a golden file may give in place of their names.
MODE_NAMES = {
    "persistence": {"0": "off", "1": "on"},
    "compute_mode": {"0": "default", "1": "exclusive_thread", "2": "prohibited", "3": "exclusive_process"},
}


class Inventory(NamedTuple):
    facts: dict[str, str]  # FACTS, and `profile`; no GPU_FACTS if the GPUs are hidden
    group: str  # the nodes that it is compared with: its profile, or else its GPU model
    settings: dict[str, str]  # each key of the config, with a digest of its value, which may be a secret
    findings: tuple[Finding, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    gpu_device_ids: tuple[str, ...] = ()  # from the PCI bus, which shows hidden GPUs too
    gpus_hidden: bool = False
    cuda_devices: tuple[CudaDevice, ...] = ()


@dataclass(frozen=True)
class TakeInventory(Task[Inventory]):
    start_cuda: bool = False  # also asks CUDA for its devices

    def run(self, config: Config) -> Inventory:
        node = fast_checks.read_node(config)
        hidden = any(device.hidden for device in node.gpus_on_bus)
        options = ["--devices"] if self.start_cuda else []
        ended = process.run(process.python("slurm_gpucheck.review.cuda_libraries", *options), 60)
        libraries = Libraries.parse(ended.output.splitlines()[-1]) if ended.code == 0 else Libraries()
        newest_cuda = max(node.driver.cuda or 0, libraries.driver)  # a compatibility package raises it
        settings = dict(_digests(config.tables))

        found = _host_facts(node, libraries) | {
            "gpucheck": __version__,
            "mode": config.mode,
            "config": _digest(settings) if settings else "",
        }
        if not hidden:
            found |= _gpu_facts(node.gpus, newest_cuda)
        findings = list(_conflicts(found, libraries.runtime, newest_cuda))
        if node.gpus_on_bus and not node.gpus and not hidden:
            text = "NVML shows none of this node's GPUs: `gpucheck check` says why"
            findings.append(Finding("driver", Status.UNKNOWN, text))
        if ended.code != 0:
            text = f"CUDA's libraries could not be read: {ended.why}"
            findings.append(Finding("libraries", Status.UNKNOWN, text))
        elif self.start_cuda:
            findings.append(_cuda_verdict(node, libraries))

        facts = {key: value or ABSENT for key, value in found.items()}
        facts["profile"] = fast_checks.current_profile(config).name
        return Inventory(
            facts=facts,
            group=facts["profile"] or facts.get("gpu_model", ""),
            settings=settings,
            findings=tuple(findings),
            gpus=node.gpus if self.start_cuda else (),
            gpu_device_ids=tuple(sorted({device.device_id for device in node.gpus_on_bus})),
            gpus_hidden=hidden,
            cuda_devices=libraries.devices,
        )


def _host_facts(node: Snapshot, libraries: Libraries) -> dict[str, str]:
    cuda_home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return {
        "os": _operating_system(),
        "kernel": node.host.kernel,
        "driver": node.driver.version or "",
        "cuda_runtime": _dotted(libraries.runtime),
        "cuda_toolkit": _program_version("nvcc", r"\bV([\d.]+)", f"{cuda_home}/bin"),
        "nccl": libraries.nccl,
        "nccl_plugin": libraries.nccl_plugin,
        "nccl_env": _nccl_settings(),
        "fabric_manager": _program_version("nv-fabricmanager", r"(\d+\.[\d.]+)", "/usr/bin"),
        "nic_firmware": _distinct(port.firmware for port in node.network.ports),
    }


def _gpu_facts(gpus: tuple[Gpu, ...], newest_cuda: int) -> dict[str, str]:
    return {
        "cuda_driver": _dotted(newest_cuda),
        "gpu_count": str(len(gpus)),
        "gpu_model": _distinct(gpu.name for gpu in gpus),
        "vbios": _distinct(gpu.vbios for gpu in gpus),
        "inforom": _distinct(gpu.inforom for gpu in gpus),
        "persistence": in_words("persistence", _distinct(gpu.persistence for gpu in gpus)),
        "ecc": _distinct(gpu.ecc_mode for gpu in gpus),
        "mig": _distinct(gpu.mig_mode for gpu in gpus),
        "compute_mode": in_words("compute_mode", _distinct(gpu.compute_mode for gpu in gpus)),
        "power_limit": _distinct(gpu.power_limit for gpu in gpus),
    }


def in_words(fact: str, value: str) -> str:
    """With each of NVML's numbers for a mode replaced by its name."""
    names = MODE_NAMES.get(fact, {})
    return ", ".join(names.get(part, part) for part in value.split(", "))


def _conflicts(facts: Mapping[str, str], runtime: int, newest_cuda: int) -> Iterator[Finding]:
    """Within one major release, a newer runtime works on an older driver."""
    driver, fabric_manager = facts["driver"], facts["fabric_manager"]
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


def _digests(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    """By dotted key. Comments, layout and the order of keys make no difference."""
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _digests(value, f"{prefix}{key.lower()}.")
        else:
            yield f"{prefix}{key.lower()}", _digest(value)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _operating_system() -> str:
    with suppress(OSError):
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    return ""


def _dotted(cuda_version: int) -> str:
    return f"{cuda_version // 1000}.{cuda_version % 1000 // 10}" if cuda_version else ""


def _distinct(values: Iterable[object]) -> str:
    """The values of a node's devices, each once."""
    return ", ".join(sorted({_as_text(value) for value in values if value is not None}))


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _program_version(program: str, pattern: str, usual_folder: str) -> str:
    path = shutil.which(program, path=f"{os.environ.get('PATH', '')}:{usual_folder}")
    found = re.search(pattern, process.run([path, "--version"], 10).output) if path else None
    return found[1] if found else ""


def _nccl_settings() -> str:
    files = "\n".join(sysfs.text(path, 1 << 16) or "" for path in ("/etc/nccl.conf", "/etc/environment"))
    settings = dict(re.findall(r"(?m)^\s*(NCCL_\w+)=(\S*)", files))
    settings |= {name: value for name, value in os.environ.items() if name.startswith("NCCL_")}
    return " ".join(f"{name}={value}" for name, value in sorted(settings.items()))
