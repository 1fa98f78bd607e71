"""When a job last wrote output, from the files that its processes hold open. No path is ever opened."""

import os
import stat
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from slurm_gpucheck.jobs.live.node.ranks import Process
from slurm_gpucheck.jobs.live.samples import Output

_SECONDS = 1.0


class Written(NamedTuple):
    size: int
    last_write: float


def written_by(tops: Iterable[Process]) -> Written | None:
    """None if no process has a file as its output, or if the file system does not answer."""
    files: dict[tuple[int, int], os.stat_result] = {}
    links = [f"/proc/{each.pid}/fd/{number}" for top in tops for each in top.family() for number in (1, 2)]

    def read() -> None:
        for link in links:
            with suppress(OSError):
                found = os.stat(link)
                if stat.S_ISREG(found.st_mode):
                    files[found.st_dev, found.st_ino] = found

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    reader.join(_SECONDS)
    if reader.is_alive() or not files:
        return None
    return Written(sum(f.st_size for f in files.values()), max(f.st_mtime for f in files.values()))


def output_between(first: Written | None, last: Written | None) -> Output | None:
    if first is None or last is None:
        return None
    return Output(max(0.0, time.time() - last.last_write), max(0, last.size - first.size))
