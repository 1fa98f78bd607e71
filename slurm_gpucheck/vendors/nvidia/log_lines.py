"""The kernel messages of NVIDIA's driver. Source of the rules: NVIDIA's Xid catalog.

A process's name comes early in an Xid's line, so only the last match in a line is trusted.
"""

import re
from collections.abc import Iterable
from itertools import islice

from slurm_gpucheck.model.snapshot import KernelEvent
from slurm_gpucheck.probes.host_log_lines import is_in_oops
from slurm_gpucheck.probes.kmsg import ADDRESS, LogShape
from slurm_gpucheck.probes.pci import normal_address

HARMLESS = "harmless"  # as a variant: the catalog says to ignore it, although the line says fatal
NVLINK_ERROR, RECOVERY_CHANGED = 74, 154
NVLINK5_ERRORS = range(144, 151)
_HARMLESS_NVLINK_BITS = 1 << 0 | 1 << 23 | 1 << 30  # of the first of seven registers
# Newer drivers word these differently, but keep the numbers.
_RECOVERY_ACTIONS = (
    "none",
    "gpu reset required",
    "node reboot required",
    "drain p2p",
    "drain and reset",
    "recover imex domain",
    "bus reset required",
    "system reboot required",
)
_GPU_NAMED = "NVRM: The NVIDIA GPU "


def _with_xid_variant(event: KernelEvent, message: str, earlier: Iterable[str]) -> KernelEvent:
    if event.code == RECOVERY_CHANGED:
        return event._replace(variant=_recovery_action(message))
    if event.code == NVLINK_ERROR and _has_only_harmless_bits(message):
        return event._replace(variant=HARMLESS)
    if event.code in NVLINK5_ERRORS:
        from slurm_gpucheck.vendors.nvidia import nvlink5_xids  # a healthy node never needs it

        return event._replace(variant=nvlink5_xids.variant_of(message))
    return event


def _recovery_action(message: str) -> str:
    changes = re.findall(r"to 0x([0-9a-fA-F]+) \(([^)]*)\)", message)
    if not changes:
        return ""
    number, words = int(changes[-1][0], 16), str(changes[-1][1])
    return _RECOVERY_ACTIONS[number] if number < len(_RECOVERY_ACTIONS) else words.lower()


def _registers(message: str) -> list[int]:
    """The hexadecimal numbers in the brackets that end a line."""
    found = re.search(r"\(((?:0x[0-9a-fA-F]+,? ?)+)\)\.?\s*$", message)
    return [int(word, 16) for word in found[1].replace(",", " ").split()] if found else []


def _has_only_harmless_bits(message: str) -> bool:
    first, *others = _registers(message) or [0]
    return len(others) == 6 and first != 0 and not first & ~_HARMLESS_NVLINK_BITS and not any(others)


def _with_gpu_named_before(event: KernelEvent, message: str, earlier: Iterable[str]) -> KernelEvent:
    """The message has three lines, which may arrive as separate records. The first names the GPU."""
    named = next((line for line in islice(earlier, 8) if line.startswith(_GPU_NAMED)), "")
    found = re.match(_GPU_NAMED + ADDRESS, named)
    return event._replace(address=normal_address(found[1])) if found else event


def _if_in_oops(event: KernelEvent, message: str, earlier: Iterable[str]) -> KernelEvent | None:
    return event if is_in_oops(earlier) else None


GPU_SHAPES = (
    LogShape(
        "xid",
        "Xid",
        rf"NVRM: Xid \((?:PCI:)?{ADDRESS}[^)]*\): (?P<code>\d+)(?:, pid='?(?P<pid>\d+))?",
        _with_xid_variant,
    ),
    LogShape(
        "sxid",
        "SXid",
        rf"nvidia-nvswitch\d*: SXid \(PCI:{ADDRESS}\): (?P<code>\d+)(?:, (?P<variant>Fatal|Non-fatal))?",
    ),
    LogShape("off-bus", "fallen", rf"NVRM: (?:GPU (?:at )?|The NVIDIA GPU ){ADDRESS}.*fallen off the bus"),
    LogShape("off-bus", "fallen", r"NVRM: fallen off the bus", _with_gpu_named_before),
    LogShape("gpu-init", "RmInit", rf"NVRM: (?:GPU {ADDRESS}: )?RmInitAdapter failed"),
    LogShape(
        "reset-required", "RESET_REQ", r"NVRM: (?:GPU\d+ )?nv(?:Assert|Check).*\[NV_ERR_RESET_REQUIRED\]"
    ),
)
# Where the crash was, on x86 and on Arm, or a caller. The kernel puts "?" before a frame that it doubts.
CRASH_SHAPES = (
    LogShape(
        "driver-oops",
        "[nvidia",
        r"(?:RIP: \w+:|pc : | +)[\w.]+\+0x\w+/0x\w+ \[(?P<device>nvidia\w*)",
        _if_in_oops,
    ),
)
