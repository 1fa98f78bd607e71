"""A profile from a good node."""

import re
from collections.abc import Iterator
from typing import Any

from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.gpu_states import FabricState
from slurm_gpucheck.model.last_healthy import LastHealthy
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.model.snapshot import Port, Snapshot
from slurm_gpucheck.node.learn_host import host_tables

# These warn with no profile, and a profile learnt from them would hide them for good.
_TELLING_WARNINGS = (
    "pcie-width",
    "nvlink",
    "c2c",
    "fabric",
    "fabric-manager",
    "power-limit",
    "ecc-mode",
    "amd-xgmi",
    "amd-pcie-speed",
)
_NOT_IN_A_PROFILE = ("kernel-log", "unknown-accelerator")  # so they may be unknown
_SWITCHED_BOARD_SIZES = (8, 16)


def faults(node: Snapshot) -> Iterator[str]:
    """Why this node is no model for others."""
    bus = tuple(device for device in node.pci if not (device.outside_container and node.gpus))
    for finding in Runner(Config()).judge(node._replace(pci=bus, last_healthy=LastHealthy()), Profile()):
        unreadable = finding.status is Status.UNKNOWN and finding.check not in _NOT_IN_A_PROFILE
        is_telling = finding.status is Status.WARN and finding.check in _TELLING_WARNINGS
        if finding.status is Status.FAIL or unreadable or is_telling:
            yield finding.message
    gpus = len(node.gpus)
    if sum(d.kind == "nvswitch" for d in node.pci) > 1 and gpus > 4 and gpus not in _SWITCHED_BOARD_SIZES:
        yield f"{gpus} GPUs on an NVSwitch board"
    good = compute_ports(node)
    yield from (f"{port.name} has no routable RoCE v2 GID" for port in _without_address(good))
    odd = [port for port in node.network.ports if port not in good and _looks_like(port, good)]
    if len(odd) == 1:  # several alike are more likely there for another use
        yield f"{odd[0].name} is {odd[0].state} at {odd[0].rate or 0:g} Gb/s, unlike its {len(good)} peers"
    if len({port.pcie_width for port in good}) > 1:
        narrowest = min(good, key=lambda port: port.pcie_width or 0)
        yield f"{narrowest.name} has PCIe x{narrowest.pcie_width}, less than its peers"
    generations = [port.pcie_generation for port in good]
    slowest = min(good, key=lambda port: port.pcie_generation or 0, default=None)
    if slowest and len(good) > 2 and generations.count(slowest.pcie_generation) == 1:
        yield f"{slowest.name} has PCIe Gen{slowest.pcie_generation}, less than its peers"


def compute_ports(node: Snapshot) -> list[Port]:
    """The fastest active ports. Slower ones serve storage or management, and may come and go."""
    up = [port for port in node.network.ports if port.is_active and not port.management]
    fastest = max((port.rate or 0 for port in up), default=0)
    return [port for port in up if (port.rate or 0) == fastest]


def _without_address(ports: list[Port]) -> list[Port]:
    """Where no port has one, these NICs are not used for RoCE at all."""
    lacking = [port for port in ports if port.routable_gid is False]
    return lacking if any(port.routable_gid for port in ports) else []


def _looks_like(port: Port, good: list[Port]) -> bool:
    """A compute port that is down or at half rate, as far as one node can tell."""
    if len(good) < 3 or port.management or port.link_layer != good[0].link_layer:
        return False
    if port.is_active:
        return (port.rate or 0) * 2 == good[0].rate
    return port.physical_state != "Disabled"


def default_name(node: Snapshot) -> str:
    model = (node.gpus[0].name or "gpu") if node.gpus else ""
    words = re.findall(r"[a-z0-9]+", re.sub("nvidia|amd", "", model.lower()))
    return "-".join([f"{len(node.gpus)}x", *words]) if node.gpus else "cpu"


def profile_table(node: Snapshot, hosts: str) -> dict[str, Any]:
    gpus = node.gpus
    ports = [port for port in compute_ports(node) if port.routable_gid is not False]
    redirects = {device.acs_redirect for device in node.pci} - {None}
    by_hardware = {
        "match_gpu": sorted({device.device_id for device in node.gpus_on_bus}),
        "match_product": [re.sub(r"([*?[])", r"[\1]", node.host.product)] if node.host.product else [],
    }
    by_name = {"hosts": hosts or node.node}
    table = {
        **(by_name if hosts or not gpus else by_hardware),
        "source": f"learnt from {node.node}",
        "gpus": len(gpus),
        "pcie_width": min((gpu.pcie_width or 0 for gpu in gpus if not gpu.shares_host_memory), default=0),
        "nvlinks": min((sum(gpu.nvlinks) for gpu in gpus if not gpu.mig_mode), default=0),
        "c2c_links": min((sum(gpu.c2c_links or ()) for gpu in gpus), default=0),
        "xgmi_links": min((gpu.xgmi.working or 0 for gpu in gpus if gpu.xgmi), default=0),
        "pcie_generation": min((gpu.pcie_generation or 0 for gpu in gpus), default=0),
        "compute_partition": _common_partition({gpu.compute_partition for gpu in gpus}, "compute_partition"),
        "memory_partition": _common_partition({gpu.memory_partition for gpu in gpus}, "memory_partition"),
        "power_limit_watts": min((gpu.power_limit or 0 for gpu in gpus), default=0),
        "fabric": bool(gpus) and all(gpu.fabric_state is FabricState.COMPLETED for gpu in gpus),
        "modules": [module for module in node.host.job_modules if gpus and module in node.host.modules],
        "fabric_manager": bool(node.host.fabric_manager),
        "ecc": _common_mode({gpu.ecc_mode for gpu in gpus}),
        "mig": _common_mode({gpu.mig_mode for gpu in gpus}),
        "acs": "off" if redirects == {False} else "",
        "gpudirect": "either" if gpus and ports and node.host.gpudirect else "",
        "bonds": {b.name: sum(b.members.values()) for b in node.network.interfaces if b.up and b.members},
        "host": host_tables(node),
        "ports": {layer: _group(ports, layer) for layer in {port.link_layer or "any" for port in ports}},
    }
    return {key: value for key, value in table.items() if value}


def _common_mode(modes: set[bool | None]) -> str:
    known = modes - {None}
    if len(known) != 1:
        return ""
    return "on" if known.pop() else "off"


def _common_partition(modes: set[str | None], key: str) -> str:
    """Empty unless all GPUs are in one mode that a profile can name."""
    mode = (modes.pop() or "").lower() if len(modes) == 1 else ""
    return mode if mode in Profile.declared()[key].choices else ""


def _group(ports: list[Port], layer: str) -> dict[str, Any]:
    like = [port for port in ports if (port.link_layer or "any") == layer]
    return {
        "names": [port.name for port in like],
        "addresses": {port.name: port.location for port in like},
        "link_layer": layer,
        "rate_gbits": like[0].rate or 0,
        "pcie_width": min(port.pcie_width or 0 for port in like),
        "pcie_generation": min(port.pcie_generation or 0 for port in like),
    }
