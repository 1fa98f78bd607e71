"""A node's software, firmware and modes, for `configcheck`."""

import json
import os
import platform
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.node import fast_checks
from slurm_gpucheck.system import process, sysfs

ABSENT = "none"
_OF_GPUS = {
    "gpu_model": "name", "vbios": "vbios", "inforom": "inforom", "persistence": "persistence",
    "ecc": "ecc_mode", "mig": "mig_mode", "compute_mode": "compute_mode", "power_limit": "power_limit",
}  # fmt: skip
FACTS = (
    "os", "kernel", "driver", "cuda_driver", "cuda_runtime", "cuda_toolkit", "nccl", "nccl_plugin",
    "nccl_env", "fabric_manager", "nic_firmware", "gpu_count", *_OF_GPUS,
)  # fmt: skip


def collect(config: Config, devices: bool = False) -> dict[str, Any]:
    """With `devices`, CUDA is started and asked for its GPUs."""
    node = fast_checks.read_node(config)
    ended = process.run(process.python("slurm_gpucheck.deep.libraries", *["devices"] * devices), 60)
    found = json.loads(ended.output.splitlines()[-1]) if ended.code == 0 else {}
    cuda = max(node.driver.cuda or 0, found.get("driver") or 0)  # a compatibility package raises it
    facts = {
        "os": _system(),
        "kernel": node.host.kernel,
        "driver": node.driver.version,
        "cuda_driver": _dotted(cuda),
        "cuda_runtime": _dotted(found.get("runtime")),
        "cuda_toolkit": _version(
            "nvcc", r"\bV([\d.]+)", f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
        ),
        "nccl": found.get("nccl"),
        "nccl_plugin": found.get("plugin"),
        "nccl_env": _nccl_settings(),
        "fabric_manager": _version("nv-fabricmanager", r"(\d+\.[\d.]+)", "/usr/bin"),
        "nic_firmware": _distinct(port.firmware for port in node.network.ports),
        "gpu_count": str(len(node.gpus)),
        **{fact: _distinct(getattr(gpu, field) for gpu in node.gpus) for fact, field in _OF_GPUS.items()},
    }
    findings = [
        *_conflicts(node, facts, found.get("runtime") or 0, cuda),
        *(_listing(node, found) if devices else ()),
    ]
    if ended.code != 0:
        findings.append(
            Finding("libraries", Status.UNKNOWN, f"CUDA's libraries could not be read: {ended.why}")
        )
    return {
        "facts": {key: value or ABSENT for key, value in facts.items()}
        | {"profile": fast_checks.current_profile(config).name},
        "findings": [finding.to_json() for finding in findings],
        "devices": found.get("devices", []),
        "gpus": [[gpu.number, gpu.address, gpu.name, gpu.serial, gpu.vbios] for gpu in node.gpus],
    }


def _conflicts(node: Snapshot, facts: dict[str, Any], runtime: int, driver: int) -> Iterator[Finding]:
    """Within one major release, a newer runtime works on an older driver."""
    if not node.gpus and any(device.kind == "gpu" and not device.excluded for device in node.pci):
        yield Finding(
            "driver", Status.UNKNOWN, "NVML shows none of this node's GPUs: `gpucheck check` says why"
        )
    if driver and runtime // 1000 > driver // 1000:
        text = f"CUDA runtime {_dotted(runtime)} cannot run on driver {facts['driver']}"
        text += f", which runs up to {_dotted(driver)}"
        yield Finding("cuda_runtime", Status.FAIL, text, Action.CONFIG)
    if facts["fabric_manager"] and facts["driver"] and facts["fabric_manager"] != facts["driver"]:
        text = f"fabric manager {facts['fabric_manager']} does not match driver {facts['driver']}"
        yield Finding("fabric_manager", Status.FAIL, text, Action.CONFIG)


def _listing(node: Snapshot, found: dict[str, Any]) -> Iterator[Finding]:
    count = len(found.get("devices", ()))
    if not node.gpus:
        yield Finding("cuda", Status.UNKNOWN, "this node shows no NVIDIA GPU, so there is no CUDA to verify")
    elif problem := found.get("problem"):
        yield Finding("cuda", Status.FAIL, problem, Action.CONFIG)
    elif (
        count != len(node.gpus)
        and "CUDA_VISIBLE_DEVICES" not in os.environ
        and not any(g.mig_mode for g in node.gpus)
    ):
        yield Finding("cuda", Status.FAIL, f"CUDA shows {count} GPU(s), NVML {len(node.gpus)}", Action.CONFIG)
    else:
        yield Finding("cuda", Status.PASS, f"CUDA starts, and shows {count} GPU(s)")


def _system() -> str:
    with suppress(OSError):
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    return ""


def _dotted(version: int | None) -> str:
    return f"{version // 1000}.{version % 1000 // 10}" if version else ""


def _distinct(values: Iterable[object]) -> str:
    words = {
        ("off", "on")[v] if isinstance(v, bool) else f"{v:g}" if isinstance(v, float) else str(v)
        for v in values
        if v is not None
    }
    return ", ".join(sorted(words))


def _version(program: str, pattern: str, usual_folder: str) -> str:
    path = shutil.which(program, path=f"{os.environ.get('PATH', '')}:{usual_folder}")
    found = re.search(pattern, process.run([path, "--version"], 10).output) if path else None
    return found[1] if found else ""


def _nccl_settings() -> str:
    files = "\n".join(sysfs.text(path, 1 << 16) or "" for path in ("/etc/nccl.conf", "/etc/environment"))
    settings = dict(re.findall(r"(?m)^\s*(NCCL_\w+)=(\S*)", files))
    settings |= {name: value for name, value in os.environ.items() if name.startswith("NCCL_")}
    return " ".join(f"{name}={value}" for name, value in sorted(settings.items()))
