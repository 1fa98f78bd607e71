"""NVML's numbers in our words. Source: nvml.h."""

import re
from collections.abc import Iterator

from slurm_gpucheck.model.gpu_states import (
    ClockReason,
    ComputeMode,
    DriverFault,
    FabricFault,
    FabricState,
    GpuTrouble,
    Recovery,
)
from slurm_gpucheck.model.snapshot import Driver, Gpu, Host, Snapshot

_INSUFFICIENT_POWER, _BAD_INFOROM, _GPU_IS_LOST, _RESET_REQUIRED = 8, 14, 15, 16
_DRIVER_FAULTS = {9: DriverFault.NOT_LOADED, 18: DriverFault.VERSION_MISMATCH}
_OUR_OWN_TROUBLE = {
    4: "this user may not use it",
    12: "libnvidia-ml.so.1 was not found; hooks get no LD_LIBRARY_PATH, so use ldconfig",
    13: "the driver is older than nvidia-ml-py expects",
    17: "a cgroup or a container blocks it",
    20: "the host is out of memory",
}
_ERRORS_OF_A_DEAD_GPU = 3
_FIRST_DMABUF_KERNEL = (5, 12)

# Where each field of the fabric's health mask starts. In those of two bits, 1 is true and 2 is false.
_DEGRADED, _ROUTE_RECOVERY, _ROUTE_UNHEALTHY, _TIMEOUT_RECOVERY, _CONFIGURATION = 0, 2, 4, 6, 8
_PARTITION_ASSIGNED, _MANAGER_CONNECTED = 12, 14
_RIGHT_CONFIGURATION, _TOO_FEW_LINKS = 1, 5
_MISCONFIGURATIONS = {
    2: "wrong system GUID",
    3: "wrong chassis serial",
    4: "no partition",
    6: "incompatible GPU firmware",
    7: "invalid location",
    8: "invalid GPU state",
}
_HEALTHY, _UNHEALTHY, _LIMITED_CAPACITY = 1, 2, 3  # the fabric's summary


def interpret(node: Snapshot) -> Snapshot:
    """A snapshot that names no vendor is from a release that read only NVML."""
    if node.driver.vendor not in ("NVIDIA", Driver().vendor):
        return node
    return node._replace(driver=_driver(node.driver), gpus=tuple(map(_gpu, node.gpus)), host=_host(node.host))


def _host(host: Host) -> Host:
    ways = []
    if any("peer" in module for module in host.modules):
        ways.append("peermem")
    if host.open_driver and tuple(map(int, re.findall(r"\d+", host.kernel)[:2])) >= _FIRST_DMABUF_KERNEL:
        ways.append("dmabuf")
    return host._replace(gpudirect=tuple(ways))


def _driver(driver: Driver) -> Driver:
    driver, error = driver._replace(vendor="NVIDIA", library="NVML"), driver.init_error
    if error is None or driver.fault:
        return driver
    if driver.fault_detail:
        return driver._replace(fault=DriverFault.BROKEN_LIBRARY)
    if error in _OUR_OWN_TROUBLE:
        return driver._replace(problem=f"NVML cannot be used: {_OUR_OWN_TROUBLE[error]}")
    fault = _DRIVER_FAULTS.get(error, DriverFault.DOES_NOT_START)
    return driver._replace(fault=fault, fault_detail=f"NVML error {error}")


def _gpu(gpu: Gpu) -> Gpu:
    """Our numbered states have NVML's numbers. One that a newer driver adds is left out."""
    calls = ", ".join(f"{call} {code}" for call, code in list(gpu.errors.items())[:3])
    has_joined = gpu.fabric_state == FabricState.COMPLETED
    return gpu._replace(
        trouble=_trouble(gpu.errors),
        trouble_detail=f"NVML errors {calls}" if calls else "",
        recovery_action=_recovery(gpu),
        clock_reasons=None if gpu.clock_reasons is None else ClockReason(gpu.clock_reasons),
        compute_mode=next((mode for mode in ComputeMode if mode == gpu.compute_mode), None),
        fabric_state=next((state for state in FabricState if state == gpu.fabric_state), None),
        fabric_faults=tuple(_fabric_faults(gpu)) if has_joined else (),
        domain=gpu.domain if has_joined else "",
    )


def _trouble(errors: dict[str, int]) -> GpuTrouble | None:
    explained = (*_OUR_OWN_TROUBLE, _INSUFFICIENT_POWER, _BAD_INFOROM, _RESET_REQUIRED)
    unexplained = [call for call, code in errors.items() if code not in explained]
    codes = set(errors.values())
    if _GPU_IS_LOST in codes or "Handle" in unexplained or len(unexplained) >= _ERRORS_OF_A_DEAD_GPU:
        return GpuTrouble.LOST
    if _INSUFFICIENT_POWER in codes:
        return GpuTrouble.NO_POWER
    if _BAD_INFOROM in codes:
        return GpuTrouble.DAMAGED_INFOROM
    return GpuTrouble.UNREADABLE if codes - {_RESET_REQUIRED} else None


def _recovery(gpu: Gpu) -> Recovery | None:
    if not gpu.recovery_action and _RESET_REQUIRED in gpu.errors.values():
        return Recovery.RESET
    if gpu.recovery_action is None:
        return None
    return next((action for action in Recovery if action == gpu.recovery_action), Recovery.OTHER)


def _fabric_faults(gpu: Gpu) -> Iterator[FabricFault]:
    mask = gpu.fabric_health or 0

    def is_true(field: int) -> bool:
        return (mask >> field) & 0b11 == 1

    def is_false(field: int) -> bool:
        return (mask >> field) & 0b11 == 2

    configuration, serious = (mask >> _CONFIGURATION) & 0xF, []
    if configuration > _RIGHT_CONFIGURATION:
        serious.append(
            FabricFault.TOO_FEW_LINKS if configuration == _TOO_FEW_LINKS else FabricFault.MISCONFIGURED
        )
    if is_true(_ROUTE_UNHEALTHY):
        serious.append(FabricFault.ROUTE_UNHEALTHY)
    if gpu.fabric_status:
        yield FabricFault.REGISTRATION_FAILED
    if is_false(_PARTITION_ASSIGNED):
        yield FabricFault.NO_PARTITION
    if serious and gpu.fabric_summary in (_HEALTHY, _LIMITED_CAPACITY):
        yield FabricFault.DISPUTED
    else:
        yield from serious
    if gpu.fabric_summary == _UNHEALTHY:
        yield FabricFault.UNHEALTHY
    if is_true(_DEGRADED) or gpu.fabric_summary == _LIMITED_CAPACITY:
        yield FabricFault.DEGRADED
    if is_false(_MANAGER_CONNECTED):
        yield FabricFault.NO_MANAGER
    if is_true(_TIMEOUT_RECOVERY):
        yield FabricFault.TIMED_OUT
    if is_true(_ROUTE_RECOVERY):
        yield FabricFault.RECOVERING


def misconfiguration(gpu: Gpu) -> str:
    """Which part of its set-up the fabric finds wrong."""
    code = ((gpu.fabric_health or 0) >> _CONFIGURATION) & 0xF
    return _MISCONFIGURATIONS.get(code, f"code {code}")
