"""Processes, from /proc. Their names and environments are users' text."""

import re
from collections.abc import Iterable

from slurm_gpucheck.model.snapshot import Process
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted

_FABRIC_MANAGER = "nv-fabricmanager"[:15]  # the kernel keeps 15 characters of a name


def describe(pids: Iterable[int]) -> tuple[Process, ...]:
    processes = [_process(pid) for pid in pids]
    live = _live_jobs() if any(process.job for process in processes) else None
    return tuple(p._replace(job_alive=p.job in live) if p.job and live is not None else p for p in processes)


def job_of(pid: int) -> str | None:
    """By its cgroup alone: reading an environment can block on a process that is stuck."""
    found = re.search(r"slurm.*?/job_(\d+)", _file(pid, "cgroup") or "")
    return found[1] if found else None


def fabric_manager(last_pid: int) -> int:
    """Its pid, or 0. The last one is tried first, which spares a walk through thousands."""

    def is_it(pid: int) -> bool:
        return _file(pid, "comm") == _FABRIC_MANAGER and "State:\tZ" not in (_file(pid, "status") or "")

    return last_pid if is_it(last_pid) else next(filter(is_it, _pids()), 0)


def _process(pid: int) -> Process:
    uid = re.search(r"^Uid:\s+(\d+)", _file(pid, "status") or "", re.MULTILINE)
    job = job_of(pid)
    if job is None:  # a site without cgroups, or a Slurm that names them by another id
        found = re.search(r"(?:^|\0)SLURM_JOB_ID=(\d+)", _file(pid, "environ", 1 << 20) or "")
        job = found[1] if found else None
    return Process(pid, _file(pid, "comm"), int(uid[1]) if uid else None, _file(pid, "cgroup") or "", job)


def _live_jobs() -> set[str] | None:
    """The jobs that have a slurmstepd here; None if Slurm's processes do not tell."""
    names = {pid: _file(pid, "comm") or "" for pid in _pids()}
    titles = [_file(pid, "cmdline") or "" for pid, name in names.items() if name.startswith("slurmstepd")]
    steps = [re.search(r"\[(\d+)\.|infinity", title) for title in titles]
    if not any(name.startswith("slurmd") for name in names.values()) or not all(steps):
        return None
    return {step[1] for step in steps if step and step[1]}


def _pids() -> list[int]:
    return [int(name) for name in sysfs.names(rooted("/proc")) if name.isdecimal()]


def _file(pid: int, name: str, limit: int = 4096) -> str | None:
    return sysfs.text(rooted(f"/proc/{pid}/{name}"), limit)
