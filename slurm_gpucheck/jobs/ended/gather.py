"""Reading a job's files in a child process: as the job's user, with limits on memory and time."""

import gc
import itertools
import os
import pwd
import re
import resource
import signal
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from slurm_gpucheck.jobs.ended import files
from slurm_gpucheck.jobs.ended.dump_reader import Dump, read_dump
from slurm_gpucheck.jobs.ended.files import File, Source
from slurm_gpucheck.jobs.ended.log import Log
from slurm_gpucheck.jobs.ended.log_reader import LogReader
from slurm_gpucheck.jobs.live.recorded import is_sample
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote import codec
from slurm_gpucheck.system.child import Child, Send
from slurm_gpucheck.system.files import MIB

_SECONDS = 900.0
_SILENT_SECONDS = 30.0  # with no block read, as on a file system that hangs
_MOST_CHILDREN = 4  # a file that kills or stalls one child is left out of the next
_CHILD_MEMORY = 1024 * MIB
_LARGEST_DUMP = 64 * MIB
_DUMP_CPU_SECONDS = 5.0
_MOST_KEPT = 400_000  # lines, processes and dumps, of all files together
_MOST_SAMPLE_BYTES = 256 * MIB
_JSON_DUMP = re.compile(rb'^\W{0,9}\{.*"(pg_config|pg_status|collective_seq_id|profiling_name)"', re.DOTALL)
_NOT_TEXT = re.compile(rb"[\x00-\x06\x0e-\x1a]")
_WHY_STOPPED = {
    "silent": f"its file system gave nothing for {_SILENT_SECONDS:.0f} s",
    "late": "reading took too long",
    "its process died": "reading it took more memory or time than a true file would",
}


class Owner(NamedTuple):
    uid: int
    gid: int | None = None


@dataclass
class Gathered:
    logs: dict[int, Log] = field(default_factory=dict)  # by the number that their places carry
    dumps: list[Dump] = field(default_factory=list)
    samples: dict[str, bytes] = field(default_factory=dict)  # of a running job, by file name
    unread: list[str] = field(default_factory=list)
    unread_ranks: set[int] = field(default_factory=set)  # with which an unread file's name ends

    def note_unread(self, path: str, why: str) -> None:
        self.unread.append(f"{path}: {why}")
        if (rank := files.rank_of_dump(path)) is not None:
            self.unread_ranks.add(rank)


def gather(
    sources: Sequence[Source], reader: LogReader, owner: Owner | None = None, seconds: float | None = None
) -> Gathered:
    """Root reads as `owner`. Anyone else reads as themselves."""
    gathered, deadline = Gathered(), time.monotonic() + (seconds or _SECONDS)
    if not sources:
        return gathered
    become = _become(owner)
    next_file = kept = 0
    for _ in range(_MOST_CHILDREN):
        child = Child(partial(_read_all, become, sources, reader, next_file))
        path = None
        for kind, content in child.messages(deadline, _SILENT_SECONDS):
            if kind == "file":
                path, next_file = content, next_file + 1
            elif kind != "alive":
                kept += _keep(gathered, kind, content, str(path), next_file - 1)
            if kept > _MOST_KEPT:
                child.abandon()
                gathered.unread.append(f"the files after {path}: there is more than one job could leave")
                return gathered
        if child.outcome == "ended":
            return gathered
        gathered.note_unread(path or sources[0].path, _WHY_STOPPED.get(child.outcome, child.outcome))
        if path is None or child.outcome == "late":
            break
    gathered.unread.append("any further files: reading was given up")
    return gathered


def _keep(gathered: Gathered, kind: str, content: Any, path: str, number: int) -> int:
    """Returns how many items that was."""
    if kind == "part of a log":
        return gathered.logs.setdefault(number, Log()).add_part(*content)
    if kind == "end of a log":
        for name in gathered.logs[number].skipped:
            gathered.unread.append(f"{path}: some lines of the kind {name!r}, which fill the file")
    elif kind == "dump":
        gathered.dumps.append(codec.decode(Dump, content))
    elif kind == "sample":
        gathered.samples[os.path.basename(path)] = content
        return 1 + len(content) * _MOST_KEPT // _MOST_SAMPLE_BYTES
    else:
        gathered.note_unread(path, content)
    return 1


def _become(owner: Owner | None) -> Callable[[], None]:
    """Looks the user up now, since that is not safe in the child of a process with threads."""
    if owner is None or os.geteuid() != 0 or owner.uid == 0:
        return lambda: None
    try:
        account = pwd.getpwuid(owner.uid)
        gid = account.pw_gid if owner.gid is None else owner.gid
        groups = os.getgrouplist(account.pw_name, gid)
    except KeyError:
        gid = 65534 if owner.gid is None else owner.gid  # nogroup
        groups = [gid]

    def become() -> None:
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(owner.uid)

    return become


def _read_all(
    become: Callable[[], None], sources: Sequence[Source], reader: LogReader, first: int, send: Send
) -> None:
    with open("/proc/self/statm", "rb") as statm:
        limit = int(statm.read().split()[0]) * resource.getpagesize() + _CHILD_MEMORY
    hard_limit = resource.getrlimit(resource.RLIMIT_AS)[1]
    if hard_limit == resource.RLIM_INFINITY or limit < hard_limit:
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.disable()  # what it keeps has no cycles, so collecting would only cost time
    become()
    found: dict[str, File] = {}
    for source in sources:
        for file in files.list_files(source):
            found.setdefault(os.path.realpath(file.path) if not file.problem else file.path, file)
    known_groups: set[str] = set()
    for number, file in list(enumerate(found.values()))[first:]:
        send(("file", file.path))
        try:
            if file.problem:
                raise GpucheckError(file.problem)
            _read_one(file, number, reader, known_groups, send)
        except (OSError, EOFError, zlib.error, GpucheckError) as error:
            send(("unread", files.problem_of(error)))


def _read_one(file: File, number: int, reader: LogReader, known_groups: set[str], send: Send) -> None:
    """The content decides what a file is, since dumps and logs can have any name."""
    rest = files.blocks_of(file)
    start = next(rest, b"")
    blocks: Iterator[bytes] = itertools.chain([start], _with_signs_of_life(rest, send))
    dump_rank, log_rank = files.rank_of_dump(file.path), files.rank_of_log(file.path)
    if is_sample(os.path.basename(file.path)):
        send(("sample", _whole(blocks)))
    elif start.startswith(b"\x80") or _JSON_DUMP.search(start):
        if dump_rank is not None:
            data = _whole(blocks)
            signal.setitimer(signal.ITIMER_VIRTUAL, _DUMP_CPU_SECONDS)  # it ends this process
            try:
                send(("dump", codec.encode(read_dump(data, dump_rank, known_groups))))
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        elif file.was_named or b"pg_config" in start:
            raise GpucheckError("a dump's name must end in its rank, as trace_3 does")
    elif file.only_if_dump:
        return
    elif files.is_utf16(start):
        _send_log(reader.read(files.from_utf16(blocks), number, log_rank), send)
    elif not _is_binary(start):
        _send_log(reader.read(blocks, number, log_rank), send)
    elif file.was_named:
        raise GpucheckError("it is neither text nor a flight-recorder dump")


def _send_log(log: Log, send: Send) -> None:
    for part in log.parts():
        send(("part of a log", part))
    send(("end of a log", None))


def _with_signs_of_life(blocks: Iterator[bytes], send: Send) -> Iterator[bytes]:
    for block in blocks:
        send(("alive", None))
        yield block


def _whole(blocks: Iterator[bytes]) -> bytes:
    data = bytearray()
    for block in blocks:
        data += block
        if len(data) > _LARGEST_DUMP:
            raise GpucheckError(f"it is larger than the limit of {_LARGEST_DUMP // MIB} MiB")
    return bytes(data)


def _is_binary(start: bytes) -> bool:
    """Writers on several nodes leave runs of zeros in a log, so those do not count."""
    sample = re.sub(rb"\0{16,}", b"", start[:8192])
    return len(_NOT_TEXT.findall(sample)) > 4 + len(sample) // 50
