"""Are the driver and all the GPUs there, and can a job use them?"""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, unknown, warn
from slurm_gpucheck.checks.kernel_log import events, judged
from slurm_gpucheck.model.gpu_states import DriverFault, GpuTrouble, Recovery

_RECOVERIES = {
    Recovery.RESET: ("a reset", Action.RESET),
    Recovery.REBOOT: ("a reboot", Action.REBOOT),
    Recovery.DRAIN_AND_RESET: ("a drain and a reset", Action.RESET),
    Recovery.BUS_RESET: ("a bus reset", Action.REBOOT),
    Recovery.SYSTEM_REBOOT: ("a reboot", Action.REBOOT),
}
_MILD_RECOVERIES = {
    Recovery.DRAIN_PEER_TRAFFIC: "its peer traffic to be drained",
    Recovery.RECOVER_DOMAIN: "its multi-node memory domain to be recovered",
    Recovery.OTHER: "a recovery that this release does not know",
}


@check("driver", about_gpus=True, settles=True, flickers=True)
def driver(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The driver is loaded, and its library is whole and of the same version."""
    found = node.driver
    if not (node.gpus_on_bus or node.gpus or profile.gpus):
        return
    if found.problem:
        yield unknown(None, found.problem)
    elif found.fault is DriverFault.VERSION_MISMATCH:
        yield fail(None, f"driver/library version mismatch: {found.version} is loaded", Action.REBOOT)
    elif found.fault is DriverFault.NOT_LOADED:
        yield fail(None, f"the {found.vendor} driver is not loaded", Action.CONFIG)
    elif found.fault is DriverFault.BROKEN_LIBRARY:
        yield fail(None, found.fault_detail, Action.CONFIG)
    elif found.fault:
        yield fail(None, f"the {found.vendor} driver does not start: {found.fault_detail}", Action.REBOOT)


@check("driver-hang", own_gpu=True)
def driver_hang(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No call into the driver stays silent for `[gate] nvml_silence_seconds`. Its start gets longer."""
    if node.driver.hung_call:
        gpu = next((gpu for gpu in node.gpus if gpu.number == node.driver.hung_gpu), None)
        yield fail(gpu, f"driver hung in {node.driver.hung_call}", Action.REBOOT)


@check("gpu-runtime", about_gpus=True, settles=True, flickers=True)
def gpu_runtime(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """CUDA really starts. It is tried on an idle node, after a failed job, and by the deep check `fast`."""
    runtime = node.runtime
    if runtime is None:
        return
    if runtime.fault:
        yield fail(None, f"{runtime.name} does not start: {runtime.fault}", runtime.action)
    elif runtime.problem:
        yield unknown(None, f"{runtime.name} could not be tried: {runtime.problem}")
    elif runtime.gpu_count == 0:
        yield fail(None, f"{runtime.name} sees none of {len(node.gpus)} GPUs", Action.REBOOT)
    elif runtime.gpu_count is not None and runtime.gpu_count < len(node.gpus):
        yield warn(None, f"{runtime.name} sees {runtime.gpu_count} of {len(node.gpus)} GPUs", Action.REBOOT)


@check("gpu-count", about_gpus=True, settles=True, flickers=True)
def gpu_count(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The profile, the PCI bus and the driver agree on the number of GPUs."""
    in_driver = node.driver.gpu_count
    present = len(node.gpus_on_bus) or in_driver or 0  # some sandboxes show no bus
    visible = [device.address for device in node.gpus_on_bus if not device.hidden]
    if present < profile.gpus:
        yield fail(None, f"{present} of {profile.gpus} GPUs on the PCI bus", Action.REBOOT)
    elif in_driver is not None and in_driver < len(visible):
        missing = ", ".join(address for address in visible if not node.gpu_at(address))
        text = f"{in_driver} of {len(visible)} GPUs in {node.driver.library}; missing {missing}"
        yield fail(None, text, Action.REBOOT)
    elif present > profile.gpus > 0 and profile.name:
        yield warn(None, f"{present} GPUs, but the profile {profile.name} has {profile.gpus}", Action.CONFIG)


@check("gpu-hidden")
def gpu_hidden(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No cgroup or container keeps a GPU from the checks. One that is not looked at is `unknown`."""
    hidden = [device for device in node.gpus_on_bus if device.hidden]
    if hidden:
        count = f"{len(hidden)} of {len(node.gpus_on_bus)}"
        yield unknown(None, f"{count} GPUs were not checked: a cgroup or a container hides them")


@check("gpu-lost", own_gpu=True)
def gpu_lost(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Each GPU answers its driver without errors."""
    for gpu in node.gpus:
        if gpu.trouble is GpuTrouble.LOST:
            yield fail(gpu, "is lost", Action.REBOOT, gpu.trouble_detail)
        elif gpu.trouble is GpuTrouble.NO_POWER:
            yield fail(gpu, "has no auxiliary power", Action.INSPECT)
        elif gpu.trouble is GpuTrouble.DAMAGED_INFOROM:
            yield warn(gpu, "has a corrupted InfoROM", Action.INSPECT)
        elif gpu.trouble:
            yield unknown(gpu, f"could not be read in full: {gpu.trouble_detail}")


@check("recovery-action", own_gpu=True)
def recovery_action(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The driver asks for no reset or reboot, which it can do with every counter at zero."""
    for gpu in node.gpus:
        if gpu.recovery_action in _RECOVERIES:
            need, action = _RECOVERIES[gpu.recovery_action]
            yield fail(gpu, f"needs {need}, says the driver", action)
        elif gpu.recovery_action in _MILD_RECOVERIES:
            yield warn(gpu, f"needs {_MILD_RECOVERIES[gpu.recovery_action]}, says the driver")
    if not any(gpu.recovery_action in _RECOVERIES for gpu in node.gpus):  # else that one is meant
        for event in events(node, "reset-required"):
            yield from judged(node, event, "a GPU needs a reset, says the driver's log", "reset")
