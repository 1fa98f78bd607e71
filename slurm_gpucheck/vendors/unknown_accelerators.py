"""Telling an accelerator that we cannot read from the graphics and built-in parts of ordinary machines."""

from collections.abc import Collection, Iterable

from slurm_gpucheck.model.snapshot import PciDevice
from slurm_gpucheck.probes import pci

KIND = "accelerator"
# A 3D controller, a display controller that is not VGA, and a processing accelerator. A BMC's chip is VGA.
CLASSES = ("0x0302", "0x0380", "0x1200")
_MAKERS_OF_CONSOLES = (
    "0x102b",  # Matrox, in BMCs
    "0x1a03",  # ASPEED, in BMCs
    "0x1234",  # QEMU
    "0x1414",  # Hyper-V and WSL
    "0x15ad",  # VMware
    "0x1af4",  # virtio
    "0x1b36",  # QXL
    "0x80ee",  # VirtualBox
)
# The graphics and the NPU inside an Intel CPU have fixed addresses.
_INSIDE_A_CPU = (("0x8086", "0000:00:02."), ("0x8086", "0000:00:0b."))
_DRIVERS_FOR_GUESTS = ("vfio-pci", "pci-stub")
# AWS's and Google's chips share their classes with a CPU's own parts, so they are known by id.
_OTHER_CLASSES = ("0x0880", "0xff00")
_IDS_IN_OTHER_CLASSES = {
    "0x1d0f": ("7064", "7065", "7066", "7067", "7164", "7264", "7364"),  # from the Neuron driver
    "0x1ae0": ("0027", "0056", "005e", "0062", "0063", "006f", "0076"),  # TPUs, from JAX
}


def among(functions: Iterable[pci.Function], known_vendor_ids: Collection[str]) -> list[PciDevice]:
    return [
        _as_device(function)
        for function in functions
        if function.vendor_id not in known_vendor_ids and _is_an_accelerator(function)
    ]


def of_other_classes() -> list[PciDevice]:
    return [
        _as_device(function)
        for function in pci.functions_of(_OTHER_CLASSES)
        if function.device_id in _IDS_IN_OTHER_CLASSES.get(function.vendor_id, ())
    ]


def _as_device(function: pci.Function) -> PciDevice:
    return PciDevice(function.address, KIND, f"{function.vendor_id.removeprefix('0x')}:{function.device_id}")


def _is_an_accelerator(function: pci.Function) -> bool:
    return (
        function.pci_class in CLASSES
        and function.vendor_id not in _MAKERS_OF_CONSOLES
        and (function.vendor_id, function.address[:-1]) not in _INSIDE_A_CPU
        and pci.driver_of(function.address) not in _DRIVERS_FOR_GUESTS
    )
