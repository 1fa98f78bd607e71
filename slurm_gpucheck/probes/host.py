"""The host: its name for itself, kernel modules and memory errors."""

import os
import time
from collections.abc import Iterable

from slurm_gpucheck.model.snapshot import Host
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted

_NO_SERIAL = ("default string", "not specified", "to be filled by o.e.m.", "none", "n/a", "0123456789")


def boot_id() -> str:
    return sysfs.text(rooted("/proc/sys/kernel/random/boot_id")) or ""


def uptime() -> float:
    """Our clock for windows: it never steps, as the time of day does."""
    seconds = (sysfs.text(rooted("/proc/uptime")) or "").partition(" ")[0]
    return float(seconds) if seconds else time.clock_gettime(time.CLOCK_BOOTTIME)


def hostname() -> str:
    return sysfs.text(rooted("/proc/sys/kernel/hostname")) or os.uname().nodename


def product() -> str:
    return sysfs.text(rooted("/sys/class/dmi/id/product_name")) or ""


def chassis_serial() -> str:
    """Where the maker has left a placeholder there, the system's serial is the one on the label."""
    for file in ("chassis_serial", "product_serial"):
        serial = sysfs.text(rooted(f"/sys/class/dmi/id/{file}")) or ""
        if serial and serial.lower() not in _NO_SERIAL:
            return serial
    return ""


def loaded_modules(names: Iterable[str]) -> tuple[str, ...]:
    """Those of these kernel modules that are loaded. The long list is read only if sysfs lacks one."""
    wanted = list(dict.fromkeys(names))
    loaded = {name for name in wanted if os.path.isdir(rooted(f"/sys/module/{name}"))}
    if len(loaded) < len(wanted) and os.path.exists(rooted("/proc/modules")):
        with open(rooted("/proc/modules"), "rb") as listing:
            loaded |= {line.partition(b" ")[0].decode(errors="replace") for line in listing}
    return tuple(name for name in wanted if name in loaded)


def read_host() -> Host:
    controllers = rooted("/sys/devices/system/edac/mc")
    files = [f"{mc}/{kind}_count" for mc in sysfs.names(controllers) for kind in ("ce", "ue")]
    counts = {file: sysfs.number(f"{controllers}/{file}") for file in files}
    return Host(
        product=product(),
        chassis_serial=chassis_serial(),
        kernel=sysfs.text(rooted("/proc/sys/kernel/osrelease")) or "",
        edac={file: count for file, count in counts.items() if count is not None},
    )
