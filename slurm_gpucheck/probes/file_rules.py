"""Holding a file to its rules. This can block."""

import errno
import os
import stat
import time
from collections.abc import Iterator

from slurm_gpucheck.config.host import FileRule
from slurm_gpucheck.model.patterns import LineSearch
from slurm_gpucheck.probes.accounts import group_name, user_name
from slurm_gpucheck.system.locations import located

_LONGEST_LINE = 1 << 16
_KINDS = {
    "file": stat.S_IFREG,
    "directory": stat.S_IFDIR,
    "block-device": stat.S_IFBLK,
    "character-device": stat.S_IFCHR,
    "pipe": stat.S_IFIFO,
    "socket": stat.S_IFSOCK,
}
_ACCESS = {"readable": os.R_OK, "writable": os.W_OK, "executable": os.X_OK}
_BITS = {"sticky": stat.S_ISVTX, "setuid": stat.S_ISUID, "setgid": stat.S_ISGID}
_OF_THE_FILE_SYSTEM = (errno.ESTALE, errno.EIO, errno.ENOTCONN, errno.ESHUTDOWN, errno.EHOSTDOWN)


class FileSystemError(Exception):
    """The fault is not the file's."""


def complaint(rule: FileRule) -> str | None:
    """The first way in which the file breaks the rule."""
    path = located(rule.path)
    try:
        failed = [test for test in rule.tests or ("exists",) if not _passes(test, path)]
        if rule.negate:
            return None if failed else f"must not pass the tests: {', '.join(rule.tests) or 'exists'}"
        if failed:
            return f"fails the test '{failed[0]}'"
        if rule.tests == ("link",):  # it may lead nowhere
            return None
        return next(_odd_attributes(rule, os.stat(path)), None) or _odd_lines(rule, path)
    except (FileNotFoundError, NotADirectoryError):
        return None if rule.negate else "is missing"
    except PermissionError:  # this user's limit, or a squashed root's: no fault of the node
        raise
    except OSError as error:
        if error.errno in _OF_THE_FILE_SYSTEM:
            raise FileSystemError(error.strerror) from None
        return f"cannot be used: {error.strerror}"


def _passes(test: str, path: str) -> bool:
    if test == "link":
        return stat.S_ISLNK(os.lstat(path).st_mode)
    found = os.stat(path)
    if test in _KINDS:
        return stat.S_IFMT(found.st_mode) == _KINDS[test]
    if test in _ACCESS:
        return os.access(path, _ACCESS[test])
    if test in _BITS:
        return bool(found.st_mode & _BITS[test])
    if test == "modified-since-read":
        return found.st_mtime_ns > found.st_atime_ns
    return test == "exists" or found.st_size > 0


def _odd_attributes(rule: FileRule, found: os.stat_result) -> Iterator[str]:
    mode = stat.S_IMODE(found.st_mode)
    if rule.mode not in (-1, mode):
        yield f"has mode {mode:04o}, expected {rule.mode:04o}"
    if mode & rule.mode_includes != rule.mode_includes:
        yield f"has mode {mode:04o}, expected at least {rule.mode_includes:04o}"
    if rule.owner and rule.owner != str(found.st_uid) and rule.owner != user_name(found.st_uid):
        yield f"is owned by {user_name(found.st_uid)}, expected {rule.owner}"
    if rule.group and rule.group != str(found.st_gid) and rule.group != group_name(found.st_gid):
        yield f"has group {group_name(found.st_gid)}, expected {rule.group}"
    for what, actual, wanted in (
        ("major", os.major(found.st_rdev), rule.major),
        ("minor", os.minor(found.st_rdev), rule.minor),
        ("device", found.st_dev, rule.device),
    ):
        if wanted not in (-1, actual):
            yield f"has {what} number {actual}, expected {wanted}"
    age = time.time() - (found.st_mtime if rule.age_by == "mtime" else found.st_ctime)
    if 0 < rule.newer_than_seconds < age:
        yield f"was changed {age:,.0f} s ago, expected within {rule.newer_than_seconds:,} s"
    if rule.older_than_seconds and age < rule.older_than_seconds:
        yield f"was changed {age:,.0f} s ago, expected over {rule.older_than_seconds:,} s"


def _odd_lines(rule: FileRule, path: str) -> str | None:
    if not rule.lines:
        return None
    search = LineSearch(rule.lines)
    with open(path, errors="replace") as file:
        while line := file.readline(_LONGEST_LINE):
            search.see(line)
    return search.complaint(quote=False)  # all users can read a drain reason, but perhaps not this file
