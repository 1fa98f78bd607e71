"""Remembering what a healthy node has, so that one with no profile is judged against that."""

from collections.abc import Iterable

from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.model.gpu_states import FabricState
from slurm_gpucheck.model.last_healthy import HealthyGpu, HealthyPort, LastHealthy
from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.model.snapshot import Gpu, Port, Snapshot


def as_profile(known: LastHealthy) -> Profile:
    """It has no name, as the node still has no profile. Each GPU's links are judged by its own record."""
    alike: dict[HealthyPort, list[HealthyPort]] = {}
    for port in known.ports:
        alike.setdefault(port._replace(name="", location="", mtu=0), []).append(port)
    groups = {}
    for kind, ports in alike.items():
        groups[f"{ports[0].name}-like"] = {
            "names": [port.name for port in ports],
            "addresses": {port.name: port.location for port in ports},
            "link_layer": kind.link_layer,
            "roce": kind.roce,
            "rate_gbits": kind.rate,
            "pcie_width": kind.pcie_width,
            "pcie_generation": kind.pcie_generation,
        }
    return Profile({"gpus": len(known.gpus), "fabric_manager": known.fabric_manager, "ports": groups})


def is_healthy(node: Snapshot, findings: Iterable[Finding]) -> bool:
    """No fault, and nothing that went unread."""
    gpus_read = not node.driver.problem and all(gpu.complete and not gpu.errors for gpu in node.gpus)
    ports_read = not node.network.problem and all(port.state for port in node.network.ports)
    within_reach = [gpu for gpu in node.gpus_on_bus if not (gpu.outside_container and node.gpus)]
    all_seen = len(node.gpus) >= len(within_reach)
    has_fault = any(finding.status is Status.FAIL or finding.observed for finding in findings)
    return (gpus_read or not node.gpus_on_bus) and ports_read and all_seen and not has_fault


def of(node: Snapshot) -> LastHealthy:
    loaded = [module for module in node.host.job_modules if module in node.host.modules]
    return LastHealthy(
        node.host.product,
        tuple(_gpu(gpu, node.last_healthy.gpu(gpu.address)) for gpu in node.gpus),
        tuple(_port(p) for p in node.network.ports if p.is_active and not p.virtual_function),
        bool(node.host.fabric_manager),
        tuple(dict.fromkeys((*node.last_healthy.modules, *loaded))),  # a missing one only warns
    )


def _gpu(gpu: Gpu, before: HealthyGpu) -> HealthyGpu:
    """What MIG or power saving hides is kept from before."""
    width = max(gpu.pcie_width or 0, before.pcie_width) if gpu.power_saving else gpu.pcie_width or 0
    if gpu.mig_mode:
        return before._replace(pcie_width=width)
    in_fabric = gpu.fabric_state is FabricState.COMPLETED
    c2c_links = before.c2c_links if gpu.c2c_links is None else sum(gpu.c2c_links)
    xgmi_links = (gpu.xgmi.working or 0) if gpu.xgmi else 0
    return HealthyGpu(
        gpu.address, sum(gpu.nvlinks), width, in_fabric, gpu.domain or before.domain, c2c_links, xgmi_links
    )


def _port(port: Port) -> HealthyPort:
    return HealthyPort(
        port.name,
        port.location,
        port.link_layer or "any",
        port.rate or 0.0,
        port.pcie_width or 0,
        port.pcie_generation or 0,
        bool(port.routable_gid),
        port.mtu or 0,
    )
