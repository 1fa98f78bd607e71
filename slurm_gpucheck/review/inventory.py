"""A node's software, firmware, modes and config, for `configcheck`. This runs on the node."""

import hashlib
import json
import os
import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from slurm_gpucheck import __version__
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.model.snapshot import Gpu, Snapshot
from slurm_gpucheck.model.software import RuntimeDevice, Software
from slurm_gpucheck.node import fast_checks
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.vendors import upkeep
from slurm_gpucheck.vendors.facts import distinct

ABSENT = "none"
_COMMON_FACTS = """os kernel driver nccl_env nic_firmware gpucheck mode config gpu_count gpu_model vbios ecc
power_limit"""
FACTS = (*_COMMON_FACTS.split(), *(fact for vendor in upkeep.of_all() for fact in vendor.FACTS))
# The numbers for two of the modes, which a golden file may give in place of their names.
MODE_NAMES = {
    "persistence": {"0": "off", "1": "on"},
    "compute_mode": {"0": "default", "1": "exclusive_thread", "2": "prohibited", "3": "exclusive_process"},
}


class Inventory(NamedTuple):
    facts: dict[str, str]  # its vendor's share of FACTS, and `profile`; none of the GPUs if they are hidden
    group: str  # the nodes that it is compared with: its profile, or else its GPU model
    settings: dict[str, str]  # each key of the config, with a digest of its value, which may be a secret
    findings: tuple[Finding, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    gpu_device_ids: tuple[str, ...] = ()  # from the PCI bus, which shows hidden GPUs too
    gpus_hidden: bool = False
    devices: tuple[RuntimeDevice, ...] = ()


@dataclass(frozen=True)
class TakeInventory(Task[Inventory]):
    start_runtime: bool = False  # also asks CUDA or ROCm for its devices

    def run(self, config: Config) -> Inventory:
        node = fast_checks.read_node(config)
        hidden = any(device.hidden for device in node.gpus_on_bus)
        software = upkeep.of_this_node().software(node, self.start_runtime)
        settings = dict(_digests(config.tables))

        found = _host_facts(node, software) | {
            "gpucheck": __version__,
            "mode": config.for_node(node.node).mode,
            "config": _digest(settings) if settings else "",
        }
        if not hidden:
            found |= _gpu_facts(node.gpus, software)
        findings = list(software.findings)
        if node.gpus_on_bus and not node.gpus and not hidden:
            text = f"{node.driver.library} shows none of this node's GPUs: `gpucheck check` says why"
            findings.append(Finding("driver", Status.UNKNOWN, text))

        facts = {key: in_words(key, value) or ABSENT for key, value in found.items()}
        facts["profile"] = fast_checks.current_profile(config).name
        return Inventory(
            facts=facts,
            group=facts["profile"] or facts.get("gpu_model", ""),
            settings=settings,
            findings=tuple(findings),
            gpus=node.gpus if self.start_runtime else (),
            gpu_device_ids=tuple(sorted({device.device_id for device in node.gpus_on_bus})),
            gpus_hidden=hidden,
            devices=software.devices,
        )


def _host_facts(node: Snapshot, software: Software) -> dict[str, str]:
    return {
        "os": _operating_system(),
        "kernel": node.host.kernel,
        "driver": node.driver.version or "",
        **software.host_facts,
        "nccl_env": _nccl_settings(),
        "nic_firmware": distinct(port.firmware for port in node.network.ports),
    }


def _gpu_facts(gpus: tuple[Gpu, ...], software: Software) -> dict[str, str]:
    return {
        "gpu_count": str(len(gpus)),
        "gpu_model": distinct(gpu.name for gpu in gpus),
        "vbios": distinct(gpu.vbios for gpu in gpus),
        "ecc": distinct(gpu.ecc_mode for gpu in gpus),
        "power_limit": distinct(gpu.power_limit for gpu in gpus),
        **software.gpu_facts,
    }


def in_words(fact: str, value: str) -> str:
    """With each number for a mode replaced by its name."""
    names = MODE_NAMES.get(fact, {})
    return ", ".join(names.get(part, part) for part in value.split(", "))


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


def _nccl_settings() -> str:
    files = "\n".join(sysfs.text(path, 1 << 16) or "" for path in ("/etc/nccl.conf", "/etc/environment"))
    settings = dict(re.findall(r"(?m)^\s*(NCCL_\w+)=(\S*)", files))
    settings |= {name: value for name, value in os.environ.items() if name.startswith("NCCL_")}
    return " ".join(f"{name}={value}" for name, value in sorted(settings.items()))
