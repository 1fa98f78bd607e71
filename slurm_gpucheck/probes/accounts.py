"""Names of users and groups. A look-up can block on a directory server."""

import pwd
from functools import cache

from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import located


@cache
def user_name(uid: int) -> str:
    """The local file comes first: daemons' users are there, and it needs no server."""
    if uid in _local_users():
        return _local_users()[uid]
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def group_name(gid: int) -> str:
    import grp

    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


@cache
def _local_users() -> dict[int, str]:
    rows = [line.split(":") for line in (sysfs.text(located("/etc/passwd"), 1 << 20) or "").splitlines()]
    return {int(row[2]): row[0] for row in reversed(rows) if len(row) > 2 and row[2].isdecimal()}
