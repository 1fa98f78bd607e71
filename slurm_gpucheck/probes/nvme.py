"""The node's own NVMe drives: their state from sysfs, and their SMART log from a program."""

import re

from slurm_gpucheck.model.host import Drive, Smart
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import find_program, rooted

_CLASS = "/sys/class/nvme"
# Clouds attach network volumes as NVMe drives, and these come and go.
_CLOUD_VOLUMES = ("Amazon Elastic Block Store", "nvme_card-pd", "MSFT NVMe Accelerator")
_REDUNDANT_LEVELS = {"raid1", "raid4", "raid5", "raid6", "raid10"}
# For each field of Smart in turn, its names in the text and JSON of nvme-cli and of smartctl.
_SMART_NAMES = (
    "critical.warning",
    "avail(?:able)?.spare",
    "available.spare.threshold|spare_thresh",
    "percent(?:age)?.used",
    "media.errors|media and data integrity errors",
)


def drives() -> list[Drive]:
    names = sysfs.names(rooted(_CLASS))
    mirrored = members_of_redundant_arrays() if names else []
    found = []
    for name in names:
        folder = rooted(f"{_CLASS}/{name}")
        is_local = sysfs.text(f"{folder}/transport") in (None, "pcie")
        if is_local and not (sysfs.text(f"{folder}/model") or "").startswith(_CLOUD_VOLUMES):
            address, serial, state = (
                sysfs.text(f"{folder}/{file}") for file in ("address", "serial", "state")
            )
            has_a_copy = any(member.startswith(f"{name}n") for member in mirrored)
            found.append(Drive(name, address or "", serial or "", state or "live", has_a_copy))
    return found


def is_with_another_driver(drive: Drive) -> bool:
    """As when it is passed to a virtual machine, or to a storage client in user space."""
    driver = sysfs.link_name(rooted(f"/sys/bus/pci/devices/{drive.address}/driver"))
    return bool(drive.address) and driver not in (None, "nvme")


def smart_command(drive: Drive) -> list[str] | None:
    if find_program("nvme"):
        return ["nvme", "smart-log", f"/dev/{drive.name}"]
    return ["smartctl", "-A", f"/dev/{drive.name}"] if find_program("smartctl") else None


def parse_smart(text: str) -> Smart | None:
    values = {}
    for field, names in zip(Smart._fields, _SMART_NAMES, strict=False):
        found = re.search(rf'(?im)(?:^\s*|")(?:{names})"?\s*:\s*(0x[0-9a-f]+|\d+(?:,\d{{3}})*)', text)
        if found:
            number = found[1].replace(",", "")
            values[field] = int(number, 16 if "x" in number.lower() else 10)
    if "critical_warning" not in values:
        return None
    return Smart(values.pop("critical_warning"))._replace(**values)  # type: ignore[arg-type]


def members_of_redundant_arrays() -> list[str]:
    rows = [line.split() for line in (sysfs.text(rooted("/proc/mdstat"), 1 << 16) or "").splitlines()]
    return [member for row in rows if "active" in row and _REDUNDANT_LEVELS & set(row) for member in row]
