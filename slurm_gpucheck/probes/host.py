"""The host: its name for itself, kernel modules, memory errors and mounts."""

import os
import time
from collections.abc import Callable, Iterable
from functools import partial

from slurm_gpucheck.model.snapshot import Host
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.child import Child, Send
from slurm_gpucheck.system.locations import rooted

_MOUNT_SECONDS = 5.0


def boot_id() -> str:
    return sysfs.text(rooted("/proc/sys/kernel/random/boot_id")) or ""


def uptime() -> float:
    """Our clock for windows: it never steps, as the time of day does."""
    seconds = (sysfs.text(rooted("/proc/uptime")) or "").partition(" ")[0]
    return float(seconds) if seconds else time.clock_gettime(time.CLOCK_BOOTTIME)


def product() -> str:
    return sysfs.text(rooted("/sys/class/dmi/id/product_name")) or ""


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
        kernel=sysfs.text(rooted("/proc/sys/kernel/osrelease")) or "",
        edac={file: count for file, count in counts.items() if count is not None},
    )


def start_mounts(paths: Iterable[str]) -> Callable[[float], dict[str, str]]:
    """Begins to look at each mount in a child of its own. Call the result with a deadline."""
    children = {path: Child(partial(_look_at_mount, path)) for path in dict.fromkeys(paths)}
    limit = time.monotonic() + _MOUNT_SECONDS

    def finish(deadline: float) -> dict[str, str]:
        states = {}
        for path, child in children.items():
            for (state,) in child.messages(min(limit, deadline)):
                states[path] = state
            if child.outcome == "late" and limit <= deadline:
                states[path] = "hung"
        return states

    return finish


def _look_at_mount(path: str, send: Send) -> None:
    try:
        os.statvfs(path)  # asks the server, where stat would answer from a cache; also wakes autofs
    except OSError as error:
        send(("missing" if isinstance(error, FileNotFoundError) else error.strerror,))
        return
    with open(rooted("/proc/mounts"), errors="surrogateescape") as table:
        points = {words[1] for words in map(str.split, table) if len(words) > 2 and words[2] != "autofs"}
    send(("ok" if os.path.realpath(path).replace(" ", r"\040") in points else "missing",))
