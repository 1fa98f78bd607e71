"""The mount table, and whether a path answers and has room."""

import errno
import os
from typing import Any

from slurm_gpucheck.model.host import Mount, Space
from slurm_gpucheck.system.locations import located, rooted

DISK_TYPES = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "vfat")
NETWORK_TYPES = ("nfs", "nfs4", "lustre", "gpfs", "beegfs", "wekafs", "ceph", "cifs", "panfs", "fuse.daos")
_MEMORY_TYPES = ("tmpfs", "devtmpfs", "devpts", "proc", "sysfs", "rootfs", "overlay")
_ESCAPES = ((r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", "\\"))


def listed() -> list[Mount]:
    """Reading the table touches no server."""
    try:
        with open(rooted("/proc/mounts"), errors="replace") as file:
            rows = [line.split() for line in file]
    except FileNotFoundError:
        return []
    return [Mount(row[0], _unescaped(row[1]), row[2], row[3]) for row in rows if len(row) > 3]


def table() -> dict[str, Mount]:
    """By mount point: the mount that is on top."""
    return {mount.path: mount for mount in listed()}


def is_below(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def is_from(mount: Mount, server: str) -> bool:
    """`server` is as the kernel's log names it: an NFS server, or a Lustre target such as fs-OST0001."""
    if mount.type == "lustre":
        return mount.source.endswith(f":/{server.rpartition('-')[0]}")
    return mount.type in NETWORK_TYPES and mount.source.startswith(f"{server}:")


def cannot_block(path: str, mounts: dict[str, Mount]) -> bool:
    """True for a mount point that is reached through local file systems alone."""
    on_the_way = (mount for at, mount in mounts.items() if is_below(path, at))
    return path in mounts and all(mount.type in DISK_TYPES + _MEMORY_TYPES for mount in on_the_way)


def look(path: str, mounts: dict[str, Mount] | None = None) -> tuple[str, Any, Any]:
    """`ok`, `missing` or an error's text; then its Mount and its Space, as plain tuples or None.

    Without `mounts`, the table is read after the path is touched, which wakes an automount.
    """
    space, state = None, "ok"
    try:
        space = space_of(located(path))  # statvfs asks the server, where stat would answer from a cache
    except OSError as error:
        # Root may be squashed on the server. A path that is not there is told by the table.
        if error.errno not in (errno.EACCES, errno.EPERM, errno.ENOENT, errno.ENOTDIR):
            state = error.strerror or str(error)
    mounts = mounts or table()
    mount = mounts.get(path) or mounts.get(os.path.realpath(path))
    if mount is None or mount.type == "autofs":
        folder = tuple(space._replace(is_mount_point=os.path.ismount(located(path)))) if space else None
        return "missing" if state == "ok" else state, None, folder
    return state, tuple(mount), tuple(space) if space else None


def space_of(path: str) -> Space:
    found = os.statvfs(path)
    size, unused, free = (n * found.f_frsize for n in (found.f_blocks, found.f_bfree, found.f_bavail))
    return Space(size, size - unused, free, found.f_files, found.f_ffree)


def _unescaped(path: str) -> str:
    if "\\" in path:
        for escape, character in _ESCAPES:
            path = path.replace(escape, character)
    return path
