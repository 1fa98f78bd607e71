"""Finding and opening a job's files, which are a user's and may be anything."""

import codecs
import glob
import gzip
import itertools
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple, cast

from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.system.files import MIB
from slurm_gpucheck.system.hostlist import natural_order

BLOCK_BYTES = MIB
_MOST_FILES = 70_000
_MOST_OF_A_GLOB = 4
_DEEPEST_FOLDER = 5
_MOST_LOG_BYTES = 64 << 30
_MOST_EXPANSION = 500  # of a gzip file; real logs stay far below it
# A job's folder also holds its code and its data, whose text would read as errors.
_NOT_OUTPUT = re.compile(
    r"\.(py|pyc|ipynb|sh|bash|sbatch|slurm|c|cc|cpp|cu|h|md|rst|toml|ya?ml|cfg|ini|html|csv|jsonl"
    r"|pt|pth|ckpt|bin|safetensors|npy|npz|parquet|so|png|jpg|tar|zip)$",
    re.IGNORECASE,
)
_DUMP_RANK = re.compile(r"(?<!\d)(\d{1,6})(\.(json|pkl|pickle))?(\.gz)?$", re.IGNORECASE)
_LOG_RANK = re.compile(r"(?<!local_)(?<!node_)(?<![a-z])rank[_.-]?(\d{1,6})(?!\d)", re.IGNORECASE)
_DUMP_NAME = re.compile(r"(trace|dump).*\d(\.json|\.pkl)?$")
# Python loads a codec at its first use, which may come after we have become the user.
_UTF16_DECODER = codecs.getincrementaldecoder("utf-16")


class Source(NamedTuple):
    """A file, or a folder of them."""

    path: str
    only_dumps: bool = False  # a place where dumps may be, so that finding none is no problem
    written_between: tuple[float, float] | None = None  # a file of another time is another job's
    is_glob: bool = False  # `path` has wildcards, and the newest files that match are meant
    last_bytes: int | None = None  # of a plain file, only so much is read


class File(NamedTuple):
    path: str
    was_named: bool  # by the caller or by Slurm; else it was found in a folder
    problem: str = ""
    only_if_dump: bool = False
    last_bytes: int | None = None


def list_files(source: Source) -> Iterator[File]:
    """Links inside a folder are not followed, and root follows no link that a user made."""
    if source.is_glob:
        for path in _newest_matches(source.path):
            yield from list_files(source._replace(path=path, is_glob=False))
        return
    try:
        link = os.lstat(source.path)
        if stat.S_ISLNK(link.st_mode) and os.geteuid() == 0 and link.st_uid != 0:
            raise GpucheckError("it is a user's link, which root does not follow")
        status = os.stat(source.path)
        if stat.S_ISDIR(status.st_mode):
            yield from _in_folder(source, source.path, 0)
        elif _is_of_its_time(source, status):
            yield File(source.path, True, last_bytes=source.last_bytes)
        else:
            raise GpucheckError("it was last written when the job was not running, so it is another job's")
    except (OSError, GpucheckError) as error:
        if not source.only_dumps:
            yield File(source.path, True, problem_of(error))


def _newest_matches(pattern: str) -> list[str]:
    written = {}
    for path in itertools.islice(glob.iglob(pattern), _MOST_FILES):
        with suppress(OSError):
            if stat.S_ISREG((status := os.lstat(path)).st_mode):
                written[path] = status.st_mtime
    return sorted(written, key=written.__getitem__)[-_MOST_OF_A_GLOB:]


def _in_folder(source: Source, folder: str, depth: int) -> Iterator[File]:
    with os.scandir(folder) as listing:
        entries = [entry for _, entry in zip(range(_MOST_FILES + 1), listing, strict=False)]
    if len(entries) > _MOST_FILES:
        raise GpucheckError(f"a folder holds more than {_MOST_FILES:,} files")
    for entry in sorted(entries, key=lambda entry: natural_order(entry.name)):
        if entry.name.startswith(".") or _NOT_OUTPUT.search(entry.name):
            continue
        if source.only_dumps:
            may_be_dump = _DUMP_NAME.search(entry.name) and entry.is_file(follow_symlinks=False)
            if may_be_dump and _is_of_its_time(source, entry.stat(follow_symlinks=False)):
                yield File(entry.path, False, only_if_dump=True)
        elif not entry.is_dir(follow_symlinks=False):
            yield File(entry.path, False)
        elif depth == _DEEPEST_FOLDER:
            yield File(entry.path, False, f"it is more than {_DEEPEST_FOLDER} folders deep")
        else:
            try:
                yield from _in_folder(source, entry.path, depth + 1)
            except OSError as error:
                yield File(entry.path, False, problem_of(error))


def _is_of_its_time(source: Source, status: os.stat_result) -> bool:
    if source.written_between is None or not stat.S_ISREG(status.st_mode):
        return True
    earliest, latest = source.written_between
    return earliest <= status.st_mtime <= latest


def problem_of(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


def blocks_of(file: File) -> Iterator[bytes]:
    """The content up to the size that the file had when opened, unpacked if it is gzip."""
    status = os.stat(file.path, follow_symlinks=file.was_named)
    if stat.S_ISLNK(status.st_mode):
        raise GpucheckError("it is a link inside a folder; name its target to have it read")
    _must_be_regular(status)  # before opening, since opening a device can act on it
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
    if not file.was_named:
        flags |= os.O_NOFOLLOW
    with open(os.open(file.path, flags), "rb") as raw:
        status = os.fstat(raw.fileno())
        _must_be_regular(status)
        if status.st_size > _MOST_LOG_BYTES:
            raise GpucheckError(f"it is larger than {_MOST_LOG_BYTES >> 30} GiB; give its end, from `tail`")
        if raw.peek(2).startswith(b"\x1f\x8b"):
            unpacked = cast(BinaryIO, gzip.GzipFile(fileobj=raw))
            yield from _read(unpacked, min(_MOST_LOG_BYTES, 64 * MIB + status.st_size * _MOST_EXPANSION))
            if unpacked.read(1):
                raise GpucheckError(f"it unpacks to more than {_MOST_EXPANSION} times its size")
        else:
            size = min(status.st_size, file.last_bytes or status.st_size)
            raw.seek(status.st_size - size)
            yield from _read(raw, size)


def _read(stream: BinaryIO, size: int) -> Iterator[bytes]:
    while size > 0 and (block := stream.read(min(size, BLOCK_BYTES))):
        size -= len(block)
        yield block


def _must_be_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise GpucheckError("it is not a regular file")


def is_utf16(start: bytes) -> bool:
    return start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def from_utf16(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """PowerShell saves a copied log so."""
    decoder = _UTF16_DECODER(errors="replace")
    for block in blocks:
        yield decoder.decode(block).encode()


def rank_of_dump(path: str) -> int | None:
    found = _DUMP_RANK.search(os.path.basename(path))
    return int(found[1]) if found else None


def rank_of_log(path: str) -> int | None:
    found = _LOG_RANK.search(os.path.basename(path))
    return int(found[1]) if found else None
