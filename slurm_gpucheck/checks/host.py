"""The host around the GPUs."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Profile, Snapshot, check, fail, setting, warn
from slurm_gpucheck.checks.kernel_log import events, judged, subject_at
from slurm_gpucheck.checks.rates import HOUR, rising

_EVER = float("inf")


@check("aer")
def aer(
    node: Snapshot,
    profile: Profile,
    *,
    warn_correctable: int = setting(1000, "Correctable errors in an hour. Our choice."),
) -> Iterator[Finding]:
    """No fatal PCIe error on a GPU, an NVSwitch, an expected NIC or a bridge above one, counted or logged."""
    for device in node.pci:
        subject = subject_at(node, device.address)
        if fatal := node.increase(device.address, "aer_fatal", _EVER):
            yield fail(subject, f"fatal PCIe errors: {fatal:.0f}, expected 0", Action.REBOOT)
        for severity, warn_at in (("nonfatal", 1), ("correctable", warn_correctable)):
            count = node.increase(device.address, f"aer_{severity}", HOUR)
            yield from rising(subject, f"{severity} PCIe errors", count, HOUR, warn_at)
    ours = {device.address for device in node.pci}
    for event in events(node, "aer"):
        matters = event.variant == "fatal" and event.address in ours
        once = event._replace(times=1)  # each error has one or two lines, so only the counters count them
        yield from judged(node, once, f"{event.variant} PCIe error logged", "reboot" if matters else "warn")


@check("acs", settles=True)
def acs(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """On bare metal, a bridge that redirects slows or hangs GPUDirect. Virtual machines need it on."""
    on = [device.address for device in node.pci if device.acs_redirect]
    if on and profile.acs == "off":
        yield fail(None, f"ACS redirects on {len(on)} PCIe bridges: {', '.join(on[:4])}", Action.CONFIG)


@check("modules", settles=True)
def modules(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """Kernel modules that a job in a container cannot load for itself, such as nvidia_uvm, are loaded."""
    for module in dict.fromkeys((*profile.modules, *node.last_healthy.modules)):
        if module not in node.host.modules:
            yield warn(module, "is not loaded, and a job in a container cannot load it", Action.CONFIG)


@check("edac")
def edac(
    node: Snapshot,
    profile: Profile,
    *,
    warn_corrected: int = setting(1000, "Corrected errors in an hour. Our choice."),
) -> Iterator[Finding]:
    """Host memory has had no uncorrectable error in this boot."""
    for controller in dict.fromkeys(key.partition("/")[0] for key in node.host.edac):
        if count := node.increase(controller, "ue_count", _EVER):
            yield fail(controller, f"uncorrectable host memory errors: {count:.0f}", Action.INSPECT)
        corrected = node.increase(controller, "ce_count", HOUR)
        yield from rising(controller, "corrected host memory errors", corrected, HOUR, warn_corrected)
