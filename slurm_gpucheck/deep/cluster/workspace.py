"""The folder that a storage test works in: `PATH/gpucheck-TOKEN/NODE`, and nothing else under PATH."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from slurm_gpucheck.deep.cluster.rendezvous import Channel, Rendezvous
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.system.locations import node_name

_OURS = re.compile(r"gpucheck-[0-9a-f]{16}")
_STALE_SECONDS = 2 * 86400
_HEADROOM = 1.05


class PathFacts(NamedTuple):
    """What a node found out about the path."""

    nodes_seen: int  # how many nodes' folders are visible from it
    in_memory: bool


class Workspace(NamedTuple):
    folder: Path
    problem: str  # why this node cannot work there. It still keeps in step with the others.
    facts: PathFacts


def run_folder(path: str, token: str) -> Path:
    return Path(path, f"gpucheck-{token}")


@contextmanager
def workspace(path: str, rendezvous: Rendezvous, channel: Channel, size: int) -> Iterator[Workspace]:
    """Each node needs `size` bytes. Whatever ends the test, its files go."""
    root, problem = run_folder(path, rendezvous.token), ""
    folder = root / node_name()
    try:
        try:
            root.mkdir(0o700, exist_ok=True)
            folder.mkdir()
        except OSError as error:
            problem = f"cannot make a folder in {path}: {error.strerror}"
        channel.wait_for_all()
        seen = len([node for node in rendezvous.nodes if os.path.isdir(root / node)])
        needed = size * seen * _HEADROOM
        if not problem and (free := shutil.disk_usage(folder).free) < needed:
            problem = (
                f"not enough space in {path}: {free / 2**20:,.0f} MiB free, "
                f"and the test needs {needed / 2**20:,.0f} MiB for {counted(seen, 'node')}"
            )
        channel.wait_for_all()
        if not problem and rendezvous.place == 0:
            _remove_stale(path)
        in_memory = not problem and _file_system(folder) in ("tmpfs", "ramfs")
        yield Workspace(folder, problem, PathFacts(seen, in_memory))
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
