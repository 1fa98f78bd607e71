"""Processes, from /proc. Their names and environments are users' text."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from slurm_gpucheck.model.snapshot import Process
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted

NAME_LENGTH = 15  # the kernel keeps this much of a process's name
_JOB_CGROUP = r"slurm.*?/job_(\d+)"
_SLUID_CGROUP = r"slurmstepd\.scope/(s[0-9A-Za-z]{13})(?:/|$)"  # from Slurm 26.05, in place of job_N


class Steps(NamedTuple):
    """What the node's slurmstepd processes tell of its jobs."""

    live: set[str]  # jobs that have a step here
    namespaced: set[str]  # jobs that have a namespace here, which lasts through their epilog
    by_sluid: dict[str, str]
    complete: bool  # a job that is in neither set has no step here

    def is_alive(self, job: str) -> bool | None:
        if job in self.live:
            return True
        return False if self.complete and job not in self.namespaced else None


def describe(pids: Iterable[int]) -> tuple[Process, ...]:
    steps = read_steps()
    return tuple(_process(pid, steps) for pid in pids)


def job_of(pid: int) -> str | None:
    """By its cgroup alone: reading an environment can block on a process that is stuck."""
    cgroup = _file(pid, "cgroup") or ""
    if sluid := _first_group(_SLUID_CGROUP, cgroup):
        return read_steps().by_sluid.get(sluid)
    return _first_group(_JOB_CGROUP, cgroup)


def find(name: str, last_pid: int = 0) -> int:
    """The pid of a running daemon, or 0. Its last one is tried first, to spare a walk through thousands."""

    def is_it(pid: int) -> bool:
        return _file(pid, "comm") == name[:NAME_LENGTH] and "State:\tZ" not in (_file(pid, "status") or "")

    return last_pid if is_it(last_pid) else next(filter(is_it, _pids()), 0)


def read_steps() -> Steps:
    names = {pid: _file(pid, "comm") or "" for pid in _pids()}
    steps = Steps(set(), set(), {}, complete=any(name.startswith("slurmd") for name in names.values()))
    for pid in (pid for pid, name in names.items() if name.startswith("slurmstepd")):
        title = _file(pid, "cmdline") or ""
        sluid = _first_group(_SLUID_CGROUP, _file(pid, "cgroup") or "")
        if job := _first_group(r"\[(\d+)\.", title):
            steps.live.add(job)
            if sluid:
                steps.by_sluid[sluid] = job
        elif job := _first_group(r"\[(\d+):", title):
            steps.namespaced.add(job)
        elif "infinity" not in title:  # that one only holds Slurm's own cgroup open
            steps = steps._replace(complete=False)
    return steps


def _process(pid: int, steps: Steps) -> Process:
    uid = _first_group(r"^Uid:\s+(\d+)", _file(pid, "status") or "")
    cgroup = _file(pid, "cgroup") or ""
    sluid = _first_group(_SLUID_CGROUP, cgroup)
    job = _first_group(_JOB_CGROUP, cgroup) or steps.by_sluid.get(sluid or "")
    if job is None:  # a site without cgroups, or a job whose steps have ended
        job = _first_group(r"(?:\A|\0)SLURM_JOB_ID=(\d+)", _file(pid, "environ", 1 << 20) or "")
    alive = steps.is_alive(job) if job else None
    if job is None and sluid:  # any live step might be its own, unless each is known to be another's
        job = sluid
        alive = False if steps.complete and steps.live <= set(steps.by_sluid.values()) else None
    return Process(pid, _file(pid, "comm"), int(uid) if uid else None, cgroup, job, alive)


def _first_group(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None


def _pids() -> list[int]:
    return [int(name) for name in sysfs.names(rooted("/proc")) if name.isdecimal()]


def _file(pid: int, name: str, limit: int = 4096) -> str | None:
    return sysfs.text(rooted(f"/proc/{pid}/{name}"), limit)
