"""Rules that look at every process or socket. psutil is slow to import, so no prolog runs these."""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import psutil

from slurm_gpucheck.config.amounts import amount, in_bytes
from slurm_gpucheck.config.host import KswapdRule, SocketRule, UserProcessRule
from slurm_gpucheck.model.patterns import matches, matches_one_of
from slurm_gpucheck.probes import processes
from slurm_gpucheck.probes.accounts import user_name
from slurm_gpucheck.system.locations import rooted

_FIRST_USER, _NOBODY = 1000, 65534
_SYSTEMD_DYNAMIC_USERS = range(61184, 65520)
_LEAST_KSWAPD_SECONDS = 60.0  # a ratio of smaller times means nothing
_LEAST_LIFE_SECONDS = 1.0
_SESSION_HELPERS = ("systemd", "(sd-pam)")  # these linger after a user's last process


class _Process(NamedTuple):
    pid: int
    parent: int
    name: str
    uid: int
    words: list[str]
    cpu_seconds: float
    age_seconds: float
    resident: int
    virtual: int


def all_processes() -> dict[int, _Process]:
    psutil.PROCFS_PATH = rooted("/proc")
    found = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError), process.oneshot():
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            words = " ".join(process.cmdline()).split()
            resident, virtual = process.memory_info()[:2] if words else (0, 0)
            found[process.pid] = _Process(
                process.pid,
                process.ppid(),
                process.name(),
                process.uids().effective,
                words or [f"[{process.name()}]"],
                sum(process.cpu_times()[:2]),
                time.time() - process.create_time(),
                resident,
                virtual,
            )
    return found


def user_process_complaint(rule: UserProcessRule, known: dict[int, _Process], ram: int) -> str | None:
    counted = [process for process in known.values() if _counts(rule, process)]
    excused = {p.pid for p in counted if rule.belongs_to == "anything" or _is_in_a_job(p, known)}
    if rule.belongs_to == "job-owner":
        owners = {known[pid].uid for pid in excused}
        excused = {process.pid for process in counted if process.uid in owners}
    for process in counted:
        faults = list(_excesses(rule, process, ram))
        if process.pid not in excused and process.name not in _SESSION_HELPERS:
            faults.append("belongs to no job")
        if faults:
            return f"process {process.pid} ({process.name}) of {user_name(process.uid)} {faults[0]}"
    return None


def _counts(rule: UserProcessRule, process: _Process) -> bool:
    uid = process.uid
    is_system = uid < _FIRST_USER or uid == _NOBODY or uid in _SYSTEMD_DYNAMIC_USERS
    if is_system and not rule.system_users:
        return False
    user, program = (str(uid), user_name(uid)), process.words[0]
    if set(user) & set(rule.except_users) or any(matches(other, program) for other in rule.except_programs):
        return False
    return (
        matches(rule.program or "*", program)
        and matches(rule.command_line or "*", " ".join(process.words))
        and matches_one_of(rule.user or "*", user)
    )


def _is_in_a_job(process: _Process, known: dict[int, _Process]) -> bool:
    seen, ancestor = {process.pid}, known.get(process.parent)
    while ancestor and ancestor.pid not in seen:
        if ancestor.name.startswith("slurmstepd"):
            return True
        seen.add(ancestor.pid)
        ancestor = known.get(ancestor.parent)
    return processes.job_of(process.pid) is not None


def _excesses(rule: UserProcessRule, process: _Process, ram: int) -> Iterator[str]:
    percent = 100 * process.cpu_seconds / max(process.age_seconds, _LEAST_LIFE_SECONDS)
    if 0 < rule.max_cpu_percent <= percent:
        yield f"uses {percent:.0f}% of a CPU, limit {rule.max_cpu_percent:g}%"
    if 0 < rule.max_cpu_seconds <= process.cpu_seconds:
        yield f"has used {process.cpu_seconds:,.0f} s of CPU time, limit {rule.max_cpu_seconds:,.0f} s"
    if rule.max_resident and process.resident >= amount(rule.max_resident, ram):
        yield f"has {in_bytes(process.resident)} resident, limit {rule.max_resident}"
    if rule.max_virtual and process.virtual >= amount(rule.max_virtual, ram):
        yield f"has {in_bytes(process.virtual)} of virtual memory, limit {rule.max_virtual}"


def kswapd_complaint(rule: KswapdRule, known: dict[int, _Process]) -> str | None:
    threads = (p for p in known.values() if p.uid == 0 and p.words[0].startswith("[kswapd"))
    times = sorted(thread.cpu_seconds for thread in threads)
    if len(times) < 2:
        return None
    least, most = times[0], times[-1]
    allowed = max(_LEAST_KSWAPD_SECONDS, least * rule.max_ratio) if least >= 1 else rule.max_cpu_seconds / 2
    if most > min(allowed, rule.max_cpu_seconds):
        return f"has used {most:,.0f} s of CPU time on one NUMA node, and {least:,.0f} s on another"
    return None


def socket_complaints(rules: Sequence[SocketRule]) -> list[str | None]:
    psutil.PROCFS_PATH = rooted("/proc")
    sockets = [_described(connection) for connection in psutil.net_connections("all")]
    complaints: list[str | None] = []
    for rule in rules:
        wanted = {key: getattr(rule, key) for key in rule.patterns if getattr(rule, key)}
        found = any(all(matches_one_of(wanted[key], one[key]) for key in wanted) for one in sockets)
        what = ", ".join(f"{key} {pattern}" for key, pattern in wanted.items())
        complaints.append(None if found == rule.present else f"{'a' if found else 'no'} socket has {what}")
    return complaints


def _described(connection: Any) -> dict[str, tuple[str, ...]]:
    """For each key of a rule, the ways in which netstat or ss might spell its value."""
    user: tuple[str, ...] = ()
    program: tuple[str, ...] = ()
    if connection.pid:
        with suppress(psutil.Error):
            process = psutil.Process(connection.pid)
            uid = process.uids().effective
            user, program = (str(uid), user_name(uid)), (process.name(),)
    kind = socket.SocketKind(connection.type).name.removeprefix("SOCK_")
    protocol = "tcp" if kind == "STREAM" else "udp"
    protocols = {socket.AF_UNIX: ("unix",), socket.AF_INET6: (protocol, f"{protocol}6")}
    states: tuple[str, ...] = (connection.status,)
    if connection.family == socket.AF_UNIX:  # psutil tells no state for these
        states = ("LISTEN", "LISTENING", "CONNECTED") if connection.laddr else ("CONNECTED",)
    return {
        "protocol": protocols.get(connection.family, (protocol,)),
        "local": _spellings(connection.laddr),
        "remote": _spellings(connection.raddr),
        "state": states,
        "type": (kind,),
        "user": user,
        "program": program,
    }


def _spellings(address: Any) -> tuple[str, ...]:
    if isinstance(address, str):
        return (address,)
    if not address:
        return ("0.0.0.0:*", "*:*")
    written = f"{address.ip}:{address.port}"
    return (written, f"*:{address.port}") if address.ip in ("0.0.0.0", "::") else (written,)
