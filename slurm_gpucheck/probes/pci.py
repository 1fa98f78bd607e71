"""The PCI bus: GPUs, their switches, NICs, the bridges above them, and their error counters."""

import os
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from slurm_gpucheck.model.snapshot import PciDevice
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted

DEVICES = "/sys/bus/pci/devices"
_DISPLAY_CLASS = "0x0300"
_NIC_CLASSES = {"0x0200": "ethernet", "0x0207": "infiniband"}
GENERATIONS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}  # by GT/s
_MAX_LANES = 32
_EXTENDED_CAPABILITIES = 0x100  # where their list starts in a device's config space
_ACS_CAPABILITY = 0x0D
_ACS_REDIRECTS = 0x4 | 0x8  # of requests, and of completions


class Function(NamedTuple):
    """A physical function on the bus."""

    address: str
    pci_class: str  # such as 0x0302
    vendor_id: str
    device_id: str  # with no 0x


class PciIds(NamedTuple):
    """How one vendor's devices are known on the bus."""

    vendor_id: str  # such as 0x10de
    kinds: dict[str, str]  # the start of a PCI class -> PciDevice.kind
    driver: str  # the kernel driver of its GPUs
    is_for_compute: Callable[[Function], bool] = lambda function: True  # where the class does not tell


def functions_of(classes: Collection[str]) -> list[Function]:
    """In bus order."""
    found, bus = [], rooted(DEVICES)
    for address in sysfs.names(bus):
        folder = f"{bus}/{address}"
        pci_class = _class_of(folder)
        if pci_class in classes and not os.path.lexists(f"{folder}/physfn"):
            device_id = (sysfs.text(f"{folder}/device") or "").removeprefix("0x")
            found.append(Function(address, pci_class, sysfs.text(f"{folder}/vendor") or "", device_id))
    return found


def devices_of(vendor: str, ids: PciIds, functions: Iterable[Function]) -> tuple[PciDevice, ...]:
    """The GPUs and switches of one vendor among these."""
    found = []
    for function in functions:
        kind = ids.kinds.get(function.pci_class)
        if kind and function.vendor_id == ids.vendor_id and ids.is_for_compute(function):
            device = PciDevice(
                function.address,
                kind,
                function.device_id,
                excluded=kind == "gpu" and driver_of(function.address) not in (None, ids.driver),
                vendor=vendor,
                drives_a_display=function.pci_class == _DISPLAY_CLASS,
            )
            found.append(device)
    return tuple(found)


def count_nics() -> dict[str, int]:
    """The NICs on the bus, by link layer, whether or not their driver is loaded."""
    bus = rooted(DEVICES)
    classes = [_class_of(f"{bus}/{address}") for address in sysfs.names(bus)]
    return {layer: classes.count(pci_class) for pci_class, layer in _NIC_CLASSES.items()}


def driver_of(address: str) -> str | None:
    return sysfs.link_name(rooted(f"{DEVICES}/{address}/driver"))


def link_width(folder: str) -> int | None:
    """A virtual function has no link of its own, and reads 0 or 255."""
    width = sysfs.number(f"{folder}/current_link_width")
    return width if width and width <= _MAX_LANES else None


def link_generation(folder: str) -> int | None:
    return GENERATIONS.get(sysfs.leading_number(f"{folder}/current_link_speed") or 0)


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


def _class_of(folder: str) -> str:
    return (sysfs.text(f"{folder}/class") or "")[:6]


def _bridges_above(address: str) -> list[str]:
    try:
        path = os.readlink(rooted(f"{DEVICES}/{address}"))
    except OSError:
        return []
    return [part for part in path.split("/")[:-1] if part.count(":") == 2]


def _aer(address: str) -> dict[str, int]:
    totals = {}
    for severity in ("correctable", "nonfatal", "fatal"):
        words = (sysfs.text(rooted(f"{DEVICES}/{address}/aer_dev_{severity}")) or "").split()
        if words and words[-1].isdecimal():  # the last line is the total
            totals[severity] = int(words[-1])
    return totals


def _redirects(bridge: str) -> bool | None:
    """None where the bridge has no ACS, or only root may read it."""
    try:
        with open(rooted(f"{DEVICES}/{bridge}/config"), "rb", buffering=0) as config:
            offset, visited = _EXTENDED_CAPABILITIES, set()
            while offset >= _EXTENDED_CAPABILITIES and offset not in visited:
                visited.add(offset)
                entry = int.from_bytes(os.pread(config.fileno(), 8, offset), "little")
                capability, control = entry & 0xFFFF, entry >> 48
                if capability == _ACS_CAPABILITY:
                    return bool(control & _ACS_REDIRECTS)
                offset = (entry >> 20) & 0xFFC  # of the next capability
    except OSError:
        pass
    return None
