"""Which of AMD's PCI devices are Instinct GPUs. Source: the PCI ID repository."""

from slurm_gpucheck.probes.pci import Function, PciIds

ACCELERATOR_CLASS, _DISPLAY_CLASS = "0x1200", "0x0380"
# Before MI300, an Instinct has the same class as the graphics of some APUs and laptops.
_OLDER_MODELS = {
    "66a1": "MI50",
    "738c": "MI100",
    "738e": "MI100",
    "7408": "MI250X",
    "740c": "MI250",
    "740f": "MI210",
    "7410": "MI210",
}
_MODELS = _OLDER_MODELS | {
    "74a0": "MI300A",
    "74a1": "MI300X",
    "74a2": "MI308X",
    "74a5": "MI325X",
    "74a9": "MI300X",
    "74b5": "MI300X",
    "74b9": "MI325X",
    "74bd": "MI300X",
    "75a0": "MI350X",
    "75a3": "MI355X",
    "75b0": "MI350X",
    "75b3": "MI355X",
}
VIRTUAL_FUNCTIONS = ("7410", "74b5", "74b9", "74bd", "75b0", "75b3")
WITH_HOST_MEMORY = ("74a0",)


def is_instinct(device_id: str, pci_class: str = "") -> bool:
    return pci_class == ACCELERATOR_CLASS or device_id in _MODELS


def name_of(device_id: str) -> str:
    """For a GPU that has no `product_name`, as in a guest."""
    return f"AMD Instinct {_MODELS.get(device_id, device_id)}"


def has_steady_pcie_speed(device_id: str) -> bool:
    """Older models may slow their link when idle."""
    return device_id not in _OLDER_MODELS


def _is_for_compute(function: Function) -> bool:
    return is_instinct(function.device_id, function.pci_class)


PCI_IDS = PciIds("0x1002", {ACCELERATOR_CLASS: "gpu", _DISPLAY_CLASS: "gpu"}, "amdgpu", _is_for_compute)
