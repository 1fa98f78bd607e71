"""Host rules from a good node. They leave room, so that its healthy twins pass."""

import os
from collections.abc import Iterator
from typing import Any

from slurm_gpucheck.config.host import DaemonRule
from slurm_gpucheck.model.host import Mount
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.probes import daemons, mounts, resources, services
from slurm_gpucheck.system.locations import rooted

# What is mounted below these comes and goes.
_PASSING_MOUNTS = (
    "/boot",
    "/run",
    "/snap",
    "/var/lib",
    "/var/spool",
    "/media",
    "/etc",
    "/proc",
    "/sys",
    "/dev",
)
_SYSTEM_FOLDERS = ("/", "/tmp", "/var", "/var/tmp", "/var/log")
_LEAST_FREE = {"min_free": "100M", "min_free_inodes": "1000"}
_NEEDED_DAEMONS = ("munged", "sssd", "nslcd", "automount", "mmfsd")  # no job starts without them
_USEFUL_DAEMONS = ("sshd", "chronyd", "ntpd", "rsyslogd")
_MEMORY_TOLERANCE = "2%"  # kernels reserve different amounts; one DIMM of 32 is 3%
_IDLE_SHARE = 0.6  # of what was available


def host_tables(node: Snapshot) -> dict[str, list[dict[str, Any]]]:
    lasting = list(_lasting_mounts())
    tables: dict[str, list[dict[str, Any]]] = {
        "mount": [_mount_rule(mount) for mount in lasting],
        "space": [_space_rule(mount) for mount in lasting if _is_writable_disk(mount)],
        "daemon": list(_daemon_rules()),
        "cpu": [resources.cpus()] if os.path.exists(rooted("/proc/cpuinfo")) else [],
        "memory": list(_memory_rules(node.host_memory)),
        "interface": [{"name": name} for name in _default_route_interfaces()],
        "nvme": [{"count": len(node.system.drives)}] if node.system.drives else [],
        "clock": [{"severity": "warn"}] if not rooted("") and services.is_clock_synchronised() else [],
    }
    return {kind: rules for kind, rules in tables.items() if rules}


def _lasting_mounts() -> Iterator[Mount]:
    """Not users' automounts, images, or further mounts of a device, as a job's private /tmp is."""
    automounts = [mount.path for mount in mounts.listed() if mount.type == "autofs"]
    devices = set()
    for mount in mounts.table().values():
        is_automounted = any(mounts.is_below(mount.path, at) and mount.path != at for at in automounts)
        is_passing = any(mounts.is_below(mount.path, folder) for folder in _PASSING_MOUNTS)
        is_disk = mount.type in mounts.DISK_TYPES and not mount.source.startswith("/dev/loop")
        is_first = mount.source not in devices or mount.path in _SYSTEM_FOLDERS
        is_tmp = mount.type == "tmpfs" and mount.path in _SYSTEM_FOLDERS
        devices.add(mount.source)
        if is_automounted or is_passing:
            continue
        if mount.type in mounts.NETWORK_TYPES or is_tmp or (is_disk and is_first):
            yield mount


def _is_writable_disk(mount: Mount) -> bool:
    return mount.type not in mounts.NETWORK_TYPES and "rw" in mount.options.split(",")


def _mount_rule(mount: Mount) -> dict[str, Any]:
    """The names of local devices change between nodes and boots, and so may a server's address."""
    access = {"access": "rw"} if "rw" in mount.options.split(",") else {}
    return {"path": mount.path, "type": ["nfs*" if mount.type.startswith("nfs") else mount.type], **access}


def _space_rule(mount: Mount) -> dict[str, Any]:
    """A scratch disk or a cache may be full on purpose."""
    severity = {} if mount.path in _SYSTEM_FOLDERS else {"severity": "warn"}
    return {"path": mount.path, **_LEAST_FREE, **severity}


def _daemon_rules() -> Iterator[dict[str, Any]]:
    names = (*_NEEDED_DAEMONS, *_USEFUL_DAEMONS)
    pids = daemons.find([DaemonRule({"name": name}) for name in names], ())
    for name in (name for name, pid in zip(names, pids, strict=True) if pid):
        yield {"name": name} if name in _NEEDED_DAEMONS else {"name": name, "severity": "warn"}


def _memory_rules(memory: dict[str, int]) -> Iterator[dict[str, Any]]:
    if "MemTotal" in memory:
        idle_percent = int(100 * _IDLE_SHARE * memory.get("MemAvailable", 0) / memory["MemTotal"])
        size = {"min_total": f"{memory['MemTotal'] >> 20}M", "tolerance": _MEMORY_TOLERANCE}
        yield size | {"min_free_when_idle": f"{idle_percent}%"}
    if memory.get("SwapTotal"):
        size = {"min_total": f"{memory['SwapTotal'] >> 20}M", "tolerance": _MEMORY_TOLERANCE}
        yield {"of": "swap", **size, "severity": "warn"}


def _default_route_interfaces() -> list[str]:
    """None if the name is made from the card's address, as then it is this node's alone."""
    try:
        with open(rooted("/proc/net/route")) as table:
            rows = [line.split() for line in table]
    except OSError:
        return []
    return [row[0] for row in rows if row[1:2] == ["00000000"] and not row[0].startswith("enx")][:1]
