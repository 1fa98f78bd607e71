"""The PCI bus: GPUs, NVSwitches, the bridges above them, and their error counters."""

import os
import time
from collections.abc import Iterable

from slurm_gpucheck.model.snapshot import PciDevice
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.child import Child, Send
from slurm_gpucheck.system.locations import rooted

_DEVICES = "/sys/bus/pci/devices"
_NVIDIA = "0x10de"
_KINDS = {"0x0300": "gpu", "0x0302": "gpu", "0x0680": "nvswitch"}
_EXTENDED_CAPABILITIES, _ACS, _ACS_REDIRECTS = 0x100, 0x0D, 0x4 | 0x8


def read_devices() -> tuple[PciDevice, ...]:
    """NVIDIA's GPUs and switches, in bus order."""
    found, bus = [], rooted(_DEVICES)
    for address in sysfs.names(bus):
        folder = f"{bus}/{address}"
        if sysfs.text(f"{folder}/vendor") != _NVIDIA or os.path.lexists(f"{folder}/physfn"):
            continue
        if kind := _KINDS.get((sysfs.text(f"{folder}/class") or "")[:6]):
            device_id = (sysfs.text(f"{folder}/device") or "").removeprefix("0x")
            taken = kind == "gpu" and sysfs.link_name(f"{folder}/driver") not in (None, "nvidia")
            found.append(PciDevice(address, kind, device_id, excluded=taken))
    return tuple(found)


def normal_address(address: str) -> str:
    """A PCI address as sysfs spells it, from `00000000:2A:00.0`, `0000:2a:00` or `2a:00.0`."""
    *domain, bus, slot = ["", *address.lower().split(":")]
    return f"{''.join(domain).lstrip('0'):0>4}:{bus}:{slot if '.' in slot else slot + '.0'}"


def with_links(devices: Iterable[PciDevice], acs: bool) -> tuple[PciDevice, ...]:
    """The devices and their bridges, with AER counters: an error may be counted at either end of a link."""
    found = {device.address: device for device in devices}
    for address in list(found):
        for bridge in _bridges_above(address):
            if bridge not in found:
                found[bridge] = PciDevice(bridge, "bridge", acs_redirect=_redirects(bridge) if acs else None)
    return tuple(device._replace(aer=_aer(address)) for address, device in found.items())


def with_absences(devices: tuple[PciDevice, ...], seen: set[str], deadline: float) -> tuple[PciDevice, ...]:
    """Marks those GPUs unseen by NVML that are absent on purpose."""
    unseen = [d.address for d in devices if d.kind == "gpu" and not d.excluded and d.address not in seen]
    if not unseen:
        return devices

    def explain(send: Send) -> None:  # these files take the driver's lock
        for address in unseen:
            send((address, _absence(address)))

    absences = dict(Child(explain).messages(min(deadline, time.monotonic() + 2)))
    return tuple(device._replace(**absences.get(device.address, {})) for device in devices)


def _absence(address: str) -> dict[str, bool]:
    lines = (sysfs.text(rooted(f"/proc/driver/nvidia/gpus/{address}/information")) or "").splitlines()
    facts = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    bound = sysfs.link_name(rooted(f"{_DEVICES}/{address}/driver")) == "nvidia"
    device_file = rooted(f"/dev/nvidia{facts.get('Device Minor')}")
    kept_from_us = os.path.exists(rooted("/dev/nvidiactl")) and not os.access(device_file, os.R_OK)
    return {"excluded": facts.get("GPU Excluded") == "Yes", "hidden": bound and kept_from_us}


def _bridges_above(address: str) -> list[str]:
    try:
        path = os.readlink(rooted(f"{_DEVICES}/{address}"))
    except OSError:
        return []
    return [part for part in path.split("/")[:-1] if part.count(":") == 2]


def _aer(address: str) -> dict[str, int]:
    totals = {}
    for severity in ("correctable", "nonfatal", "fatal"):
        words = (sysfs.text(rooted(f"{_DEVICES}/{address}/aer_dev_{severity}")) or "").split()
        if words and words[-1].isdecimal():  # the last line is the total
            totals[severity] = int(words[-1])
    return totals


def _redirects(bridge: str) -> bool | None:
    """None where the bridge has no ACS, or only root may read it."""
    try:
        with open(rooted(f"{_DEVICES}/{bridge}/config"), "rb", buffering=0) as config:
            offset, visited = _EXTENDED_CAPABILITIES, set()
            while offset >= _EXTENDED_CAPABILITIES and offset not in visited:
                visited.add(offset)
                entry = int.from_bytes(os.pread(config.fileno(), 8, offset), "little")
                if entry & 0xFFFF == _ACS:
                    return bool(entry >> 48 & _ACS_REDIRECTS)
                offset = entry >> 20 & 0xFFC
    except OSError:
        pass
    return None
