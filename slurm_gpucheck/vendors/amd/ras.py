"""A GPU's `ras` folder: its error counts and its bad pages. Source: amdgpu_ras.c and amdgpu_aca.c."""

import errno
from typing import Any

from slurm_gpucheck.model.snapshot import RAS_COUNTERS
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.files import MIB
from slurm_gpucheck.system.locations import rooted
from slurm_gpucheck.vendors.amd.gpu_files import GpuFiles

UNCORRECTED, CORRECTED, DEFERRED = "ue", "ce", "de"
LINK_BLOCKS = ("xgmi_wafl", "pcie_bif", "pcie_pl")  # a link resends what it corrects, so those are no ECC
# The lines of `event_state` are counted as if they were blocks.
FATAL, POISON_MADE, POISON_USED = "fatal", "poison_creation", "poison_consumption"
_EVENTS = {
    "Fatal Error": (FATAL, UNCORRECTED),
    "Poison Creation": (POISON_MADE, DEFERRED),
    "Poison Consumption": (POISON_USED, UNCORRECTED),
}
_MEMORY_BLOCK_BIT = 1  # in the mask of the blocks that have ECC on
_MEMORY_FOR_A_BAD_PAGE = 100 * MIB  # the driver's own threshold allows one page for this much
_PAGES_FOR_AN_UNKNOWN_SIZE = 128


def counter(block: str, kind: str) -> str:
    """Its name in Gpu.counters. The node's state latches those that end in `ue_count`."""
    return f"{RAS_COUNTERS}{block}/{kind}_count"


def blocks_with(kind: str, counters: dict[str, int]) -> list[str]:
    return [name.split("/")[1] for name in counters if name.endswith(f"/{kind}_count")]


def read_counts(files: GpuFiles) -> dict[str, Any]:
    """Fields of Gpu. With ACA on, a block's file has another name."""
    counters: dict[str, int] = {}
    for name in files.names("ras"):
        if name.startswith("aca_") or name.endswith("_err_count"):
            block = name.removeprefix("aca_").removesuffix("_err_count")
            for kind, count in _counts(files, f"ras/{name}").items():
                counters[counter(block, kind)] = max(count, counters.get(counter(block, kind), 0))
    of_memories = [block for block in blocks_with(CORRECTED, counters) if block not in LINK_BLOCKS]
    is_whole = of_memories and not any(name.startswith("ras/") for name in files.errors)
    corrected = sum(counters[counter(block, CORRECTED)] for block in of_memories) if is_whole else None

    for line in (files.text("ras/event_state") or "").splitlines():
        event, _, rest = line.partition(": count:")
        count_text = rest.partition(",")[0].strip()
        if event in _EVENTS and count_text.isdecimal():
            counters[counter(*_EVENTS[event])] = int(count_text)
    return {"counters": counters, "ecc_corrected": corrected, "ecc_mode": _has_ecc(files)}


def _counts(files: GpuFiles, name: str) -> dict[str, int]:
    text = files.text(name)
    pairs = (line.partition(":") for line in (text or "").splitlines())
    counts = {kind: int(count) for kind, _, count in pairs if count.strip().isdecimal()}
    if text is not None and UNCORRECTED not in counts:  # "Query currently inaccessible", which is not zero
        files.errors[name] = errno.EBUSY
    return counts


def _has_ecc(files: GpuFiles) -> bool | None:
    try:
        mask = int((files.text("ras/features") or "").split()[2], 16)  # feature mask: 0x8f
    except (IndexError, ValueError):
        return None
    return bool(mask & _MEMORY_BLOCK_BIT)


def read_bad_pages(files: GpuFiles, memory_bytes: int | None) -> dict[str, Any]:
    """Fields of Gpu. Each line ends in R for retired, P for pending, or F for failed."""
    text = files.text("ras/gpu_vram_bad_pages")
    if text is None:
        return {}
    flags = [line.rpartition(":")[2].strip() for line in text.splitlines() if ":" in line]
    chosen = sysfs.number(rooted("/sys/module/amdgpu/parameters/bad_page_threshold"))  # None if negative
    by_size = (memory_bytes or 0) // _MEMORY_FOR_A_BAD_PAGE
    return {
        "retired_pages": len(flags),
        "retirement_pending": "P" in flags,
        "unretired_pages": flags.count("F"),
        "retired_pages_limit": chosen or max(by_size, _PAGES_FOR_AN_UNKNOWN_SIZE),
    }
