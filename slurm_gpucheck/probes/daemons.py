"""Looking for the processes that daemon rules name. Reading a command line can block."""

import os
from collections.abc import Iterator, Sequence
from functools import cache

from slurm_gpucheck.config.host import DaemonRule
from slurm_gpucheck.model.patterns import matches, matches_one_of
from slurm_gpucheck.probes.accounts import user_name
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.locations import rooted


def find(rules: Sequence[DaemonRule], likely_pids: Sequence[int]) -> list[int]:
    """For each rule the pid of a process that fits it, or 0. The likely ones spare a walk through /proc."""
    return [next((pid for pid in _candidates(likely_pids) if _fits(rule, pid)), 0) for rule in rules]


def _candidates(likely_pids: Sequence[int]) -> Iterator[int]:
    yield from likely_pids
    yield from _all_pids()


@cache
def _all_pids() -> list[int]:
    return [int(name) for name in sysfs.names(rooted("/proc")) if name.isdecimal()]


def _fits(rule: DaemonRule, pid: int) -> bool:
    command_line = _command_line(pid)
    first_word = command_line.partition(" ")[0].removesuffix(":")  # sshd retitles itself "sshd: ..."
    if rule.command_line:
        is_it = matches(rule.command_line, command_line)
    elif rule.program:
        is_it = matches(rule.program, first_word)
    else:
        is_it = os.path.basename(first_word) == rule.name
    return bool(command_line) and is_it and _is_alive_as(rule.user, pid)


@cache
def _command_line(pid: int) -> str:
    """As ps shows it: a kernel thread has only its name, in brackets."""
    words = (sysfs.text(rooted(f"/proc/{pid}/cmdline")) or "").replace("\0", " ").split()
    if words:
        return " ".join(words)
    name = sysfs.text(rooted(f"/proc/{pid}/comm"))
    return f"[{name}]" if name else ""


def _is_alive_as(user: str, pid: int) -> bool:
    status = sysfs.text(rooted(f"/proc/{pid}/status")) or ""
    uids = status.partition("\nUid:")[2].split()
    if "\nState:\tZ" in status or len(uids) < 2:
        return False
    return not user or matches_one_of(user, (uids[1], user_name(int(uids[1]))))
