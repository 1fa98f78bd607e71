"""Are the driver and all the GPUs there?"""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, unknown, warn
from slurm_gpucheck.model.snapshot import Gpu

NO_PERMISSION, INSUFFICIENT_POWER, NOT_LOADED, NO_LIBRARY, BAD_INFOROM = 4, 8, 9, 12, 14
GPU_IS_LOST, RESET_REQUIRED, BLOCKED, VERSION_MISMATCH = 15, 16, 17, 18
_OUR_OWN_TROUBLE = {
    NO_PERMISSION: "this user may not use it",
    NO_LIBRARY: "libnvidia-ml.so.1 was not found; hooks get no LD_LIBRARY_PATH, so use ldconfig",
    13: "the driver is older than nvidia-ml-py expects",
    BLOCKED: "a cgroup or a container blocks it",
    20: "the host is out of memory",
}
_ERRORS_OF_A_DEAD_GPU = 3


def is_lost(gpu: Gpu) -> bool:
    explained = (*_OUR_OWN_TROUBLE, INSUFFICIENT_POWER, BAD_INFOROM, RESET_REQUIRED)
    unexplained = [call for call, code in gpu.errors.items() if code not in explained]
    many = len(unexplained) >= _ERRORS_OF_A_DEAD_GPU
    return GPU_IS_LOST in gpu.errors.values() or "Handle" in unexplained or many


def answering(node: Snapshot) -> list[Gpu]:
    """The GPUs that were read in full, so that what they lack is really lacking."""
    return [gpu for gpu in node.gpus if gpu.complete and not gpu.errors]


def _on_the_bus(node: Snapshot) -> list[str]:
    return [d.address for d in node.pci if d.kind == "gpu" and not d.excluded]


@check("driver", settles=True, flickers=True)
def driver(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The driver is loaded, and matches its library."""
    error = node.driver.init_error
    if not (_on_the_bus(node) or node.gpus or profile.gpus):
        return
    if node.driver.problem:
        yield unknown(None, node.driver.problem)
    elif error in _OUR_OWN_TROUBLE:
        yield unknown(None, f"NVML cannot be used: {_OUR_OWN_TROUBLE[error]}")
    elif error == VERSION_MISMATCH:
        yield fail(None, f"driver/library version mismatch: {node.driver.version} is loaded", Action.REBOOT)
    elif error == NOT_LOADED:
        yield fail(None, "the NVIDIA driver is not loaded", Action.CONFIG)
    elif error is not None:
        yield fail(None, f"the NVIDIA driver does not start: NVML error {error}", Action.REBOOT)


@check("driver-hang", own_gpu=True)
def driver_hang(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No NVML call stays silent for `[gate] nvml_silence_seconds`."""
    if node.driver.hung_call:
        gpu = next((gpu for gpu in node.gpus if gpu.number == node.driver.hung_gpu), None)
        yield fail(gpu, f"driver hung in {node.driver.hung_call}", Action.REBOOT)


@check("gpu-count", settles=True, flickers=True)
def gpu_count(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The profile, the PCI bus and NVML agree on the number of GPUs."""
    on_bus, in_nvml = _on_the_bus(node), node.driver.gpu_count
    present = len(on_bus) or in_nvml or 0  # some sandboxes show no bus
    visible = [d.address for d in node.pci if d.address in on_bus and not d.hidden]
    if present < profile.gpus:
        yield fail(None, f"{present} of {profile.gpus} GPUs on the PCI bus", Action.REBOOT)
    elif in_nvml is not None and in_nvml < len(visible):
        missing = ", ".join(address for address in visible if not node.gpu_at(address))
        yield fail(None, f"{in_nvml} of {len(visible)} GPUs in NVML; missing {missing}", Action.REBOOT)
    elif present > profile.gpus > 0:
        yield warn(None, f"{present} GPUs, but the profile {profile.name} has {profile.gpus}", Action.CONFIG)


@check("gpu-lost", own_gpu=True)
def gpu_lost(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each GPU answers NVML without errors."""
    for gpu in node.gpus:
        codes = set(gpu.errors.values())
        calls = ", ".join(f"{call} {code}" for call, code in list(gpu.errors.items())[:3])
        if is_lost(gpu):
            yield fail(gpu, "is lost", Action.REBOOT, f"NVML errors: {calls}")
        elif INSUFFICIENT_POWER in codes:
            yield fail(gpu, "has no auxiliary power", Action.INSPECT)
        elif BAD_INFOROM in codes:
            yield warn(gpu, "has a corrupted InfoROM", Action.INSPECT)
        elif codes - {RESET_REQUIRED}:
            yield unknown(gpu, f"could not be read in full: NVML errors {calls}")


_RECOVERIES = {
    1: ("a reset", Action.RESET),
    2: ("a reboot", Action.REBOOT),
    4: ("a drain and a reset", Action.RESET),
    6: ("a bus reset", Action.REBOOT),
    7: ("a reboot", Action.REBOOT),
}
_MILD_RECOVERIES = {3: "its peer traffic to be drained", 5: "its IMEX domain to be recovered"}


@check("recovery-action", own_gpu=True)
def recovery_action(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The driver asks for no reset or reboot, which it can do with every counter at zero."""
    for gpu in node.gpus:
        code = gpu.recovery_action or int(RESET_REQUIRED in gpu.errors.values())
        if code in _RECOVERIES:
            yield fail(gpu, f"needs {_RECOVERIES[code][0]}, says the driver", _RECOVERIES[code][1])
        elif code:
            yield warn(gpu, f"needs {_MILD_RECOVERIES.get(code, f'recovery action {code}')}, says the driver")
