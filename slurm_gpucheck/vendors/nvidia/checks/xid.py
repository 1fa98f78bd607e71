"""The driver's error reports in the kernel's log."""

from collections.abc import Iterator, Mapping

from slurm_gpucheck.checks import Finding, Profile, Snapshot, check
from slurm_gpucheck.checks.kernel_log import events, judged
from slurm_gpucheck.vendors.nvidia import xid_table
from slurm_gpucheck.vendors.nvidia.log_lines import HARMLESS, NVLINK5_ERRORS, NVLINK_ERROR

_HOPPER_IDS = "23"  # how the PCI device ids of H100, H200 and their kin start


@check("xid", own_gpu=True, options=lambda config: {"overrides": xid_table.overrides(config.xid, "xid")})
def xid(node: Snapshot, profile: Profile, *, overrides: Mapping[int, str]) -> Iterator[Finding]:
    """The GPU driver's error reports, by the Xid table. `[xid]` overrides it."""
    hoppers = {device.address for device in node.pci if device.device_id.startswith(_HOPPER_IDS)}
    logged = events(node, "xid")
    if any(event.code in NVLINK5_ERRORS for event in logged):
        from slurm_gpucheck.vendors.nvidia import nvlink5_findings  # a healthy node never needs it

        logged = nvlink5_findings.without_the_cured(node, logged)
        yield from nvlink5_findings.judge(node, logged, overrides)
    for event in (event for event in logged if event.code not in NVLINK5_ERRORS):
        variant = event.variant
        if event.code == NVLINK_ERROR and variant == HARMLESS and event.address not in hoppers:
            variant = ""  # the catalog explains these bits only for Hopper
        verdict, meaning = xid_table.look_up("xid", event.code, variant)
        text = f"Xid {event.code} {meaning}: {variant}" if variant else f"Xid {event.code} {meaning}"
        yield from judged(node, event, text, overrides.get(event.code, verdict))


@check("sxid", own_gpu=True, options=lambda config: {"overrides": xid_table.overrides(config.sxid, "sxid")})
def sxid(node: Snapshot, profile: Profile, *, overrides: Mapping[int, str]) -> Iterator[Finding]:
    """The NVSwitch driver's error reports, by the same table. `[sxid]` overrides it."""
    headlines = {(event.address, event.code) for event in events(node, "sxid") if event.variant}
    for event in events(node, "sxid"):
        if event.variant or (event.address, event.code) not in headlines:  # else a follow-on line
            verdict, meaning = xid_table.look_up("sxid", event.code, event.variant)
            text = " ".join(filter(None, (f"SXid {event.code}", event.variant, meaning)))
            yield from judged(node, event, text, overrides.get(event.code, verdict))


@check("off-bus", own_gpu=True)
def off_bus(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """No GPU has fallen off the bus, which the driver may say with no Xid."""
    for event in events(node, "off-bus"):
        text = "fell off the bus" if event.address else "a GPU fell off the bus"
        yield from judged(node, event, text, "reboot")


@check("gpu-init", own_gpu=True)
def gpu_init(node: Snapshot, profile: Profile) -> Iterator[Finding]:
    """The driver could start every GPU."""
    for event in events(node, "gpu-init"):
        yield from judged(node, event, "RmInitAdapter failed", "reboot")
