"""NHC's checks of file systems and files."""

import os

from slurm_gpucheck.setup.nhc.call import Call, converts, count, optional, size
from slurm_gpucheck.setup.nhc.shell import NotCarriedError

_LIMITS = {
    "check_fs_free": (size, ["min_free"]),
    "check_fs_used": (size, ["max_used"]),
    "check_fs_size": (size, ["min_size", "max_size"]),
    "check_fs_ifree": (count, ["min_free_inodes"]),
    "check_fs_iused": (count, ["max_used_inodes"]),
    "check_fs_inodes": (count, ["min_inodes", "max_inodes"]),
}
_TESTS = {
    "a": "exists", "e": "exists", "b": "block-device", "c": "character-device", "d": "directory", "f": "file",
    "g": "setgid", "h": "link", "L": "link", "k": "sticky", "p": "pipe", "r": "readable", "s": "not-empty",
    "u": "setuid", "w": "writable", "x": "executable", "S": "socket", "N": "modified-since-read",
}  # fmt: skip


def _tidy(path: str) -> str:
    return os.path.normpath(path) if path else path


@converts("check_fs_mount", "check_fs_mount_rw", "check_fs_mount_ro")
def mount(call: Call) -> None:
    access = call.name.removeprefix("check_fs_mount").lstrip("_")
    path, source, kind, options = call.positional(4)
    if path.startswith("/"):  # the old form
        paths, sources, kinds, wanted = [path], [source], [kind], [options]
    else:
        call.parse_options("0rE:F:O:e:f:o:s:t:")
        paths = [*call.every("fF"), *call.arguments]
        sources, kinds, wanted = call.every("s"), call.every("t"), call.every("o")
    if call.has("reE"):
        call.note(
            "the remount or action is not carried over: no check changes the node, so leave it to autofs"
        )
    patterns = {"type": kinds, "source": sources, "options": wanted}
    for path in paths:
        given = {key: list(filter(None, values)) for key, values in patterns.items()}
        call.add("mount", path=_tidy(path), access=access, **given)


@converts(*_LIMITS)
def space(call: Call) -> None:
    convert, keys = _LIMITS[call.name]
    path, *limits = call.positional(1 + len(keys))
    if path.startswith("/dev/") and not path.startswith(("/dev/shm", "/dev/hugepages", "/dev/mqueue")):
        call.note("NHC always passes a device, as it is no mount point; we check the file system on it")
    elif path != "/":
        call.note("where this is no mount point NHC always passes; we fail there only if the disk is full")
    if any(limits):
        given = dict(zip(keys, map(convert, limits), strict=True))
        call.add("space", path=_tidy(path), if_mount_point=True, **given)


@converts("check_file_test")
def file_test(call: Call) -> None:
    flags = [word[1:] for word in call.arguments if word.startswith("-")]
    paths = [word for word in call.arguments if not word.startswith("-")]
    negate = "!" in flags
    odd = [flag for flag in flags if flag not in (*_TESTS, *("!" if negate else "OG"))]
    if odd:
        raise NotCarriedError(f"we have no test like -{odd[0]:.20}; run `test` as a [commands.NAME]")
    if negate and len(paths) > 1:
        call.note("NHC passes if any one path fails the tests; here each path must")
    tests = list(dict.fromkeys(_TESTS[flag] for flag in flags if flag in _TESTS))
    owner, group = ("0" if flag in flags else "" for flag in "OG")  # NHC runs as root
    for path in paths:
        call.add("file", path=_tidy(path), tests=tests, negate=negate or None, owner=owner, group=group)


@converts("check_file_contents")
def file_contents(call: Call) -> None:
    if call.arguments:
        call.add("file", path=_tidy(call.arguments[0]), lines=call.arguments[1:])


@converts("check_file_stat")
def file_stat(call: Call) -> None:
    call.parse_options("D:G:M:N:O:T:U:d:g:m:n:o:t:u:")
    if any(not mode.startswith("0") for mode in call.every("mM")):
        call.note("NHC reads a mode with no leading 0 as decimal; we read it as octal")
    for path in map(_tidy, call.arguments):
        call.add(
            "file",
            path=path,
            owner=call.option("uU"),
            group=call.option("gG"),
            mode=optional(call.option("m"), 8),
            mode_includes=optional(call.option("M"), 8),
            major=optional(call.option("t")),
            minor=optional(call.option("T")),
            device=optional(call.option("dD")),
            newer_than_seconds=optional(call.option("n")),
            older_than_seconds=optional(call.option("o")),
        )
        if call.has("NO"):
            newer, older = optional(call.option("N")), optional(call.option("O"))
            call.add("file", path=path, age_by="ctime", newer_than_seconds=newer, older_than_seconds=older)
