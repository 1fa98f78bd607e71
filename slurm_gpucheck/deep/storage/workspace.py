"""The folder that a storage test works in: `PATH/gpucheck-TOKEN/NODE`, and nothing else under PATH."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from slurm_gpucheck.deep.fabric.rendezvous import Meeting, Party
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.system.locations import node_name

_OURS = re.compile(r"gpucheck-[0-9a-f]{16}")
_STALE_SECONDS = 2 * 86400
_HEADROOM = 1.05


class Workspace(NamedTuple):
    folder: Path
    problem: str  # why this node cannot work there. It still keeps in step with the others.
    sees: int  # how many nodes' folders are visible from here
    in_memory: bool


def run_folder(path: str, token: str) -> Path:
    return Path(path, f"gpucheck-{token}")


@contextmanager
def workspace(path: str, party: Party, meeting: Meeting, size: int) -> Iterator[Workspace]:
    """Each node needs `size` bytes. Whatever ends the test, its files go."""
    root, problem = run_folder(path, party.token), ""
    folder = root / node_name()
    try:
        try:
            root.mkdir(0o700, exist_ok=True)
            folder.mkdir()
        except OSError as error:
            problem = f"cannot make a folder in {path}: {error.strerror}"
        meeting.exchange()
        sees = sum(os.path.isdir(root / node) for node in party.nodes)
        if not problem and (free := shutil.disk_usage(folder).free) < size * sees * _HEADROOM:
            needed = f"the test needs {size * sees * _HEADROOM / 2**20:,.0f} MiB for {sees} node(s)"
            problem = f"not enough space in {path}: {free / 2**20:,.0f} MiB free, and {needed}"
        meeting.exchange()
        if not problem and party.place == 0:
            _remove_stale(path)
        yield Workspace(folder, problem, sees, not problem and _file_system(folder) in ("tmpfs", "ramfs"))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # the last node out succeeds
            root.rmdir()


@contextmanager
def plain_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GpucheckError(f"cannot write in {folder.parent.parent}: {error.strerror}") from None


def _remove_stale(path: str) -> None:
    """What a node left when it lost power in an earlier test of this user's."""
    with suppress(OSError):
        for entry in (entry for entry in os.scandir(path) if _OURS.fullmatch(entry.name)):
            status = entry.stat(follow_symlinks=False)
            if status.st_uid == os.geteuid() and time.time() - status.st_mtime > _STALE_SECONDS:
                shutil.rmtree(entry.path, ignore_errors=True)


def _file_system(folder: Path) -> str:
    device = folder.stat().st_dev
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        ours = (line for line in mounts if line.split()[2] == f"{os.major(device)}:{os.minor(device)}")
        return next((line.partition(" - ")[2].split()[0] for line in ours), "")
