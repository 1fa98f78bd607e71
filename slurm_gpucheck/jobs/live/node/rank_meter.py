"""Measuring one rank: its counters at the start and the end, and what it does in between."""

import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from slurm_gpucheck.jobs.live.node import proc
from slurm_gpucheck.jobs.live.node.nccl_version import nccl_version
from slurm_gpucheck.jobs.live.node.ranks import Rank
from slurm_gpucheck.jobs.live.node.sockets import TcpSocket
from slurm_gpucheck.jobs.live.samples import Doing, RankSample
from slurm_gpucheck.model.text import one_line

Sockets = Mapping[int, TcpSocket] | None
_PYTHON = re.compile(r"/(lib)?python\d[\d.]*[a-z]?(\.so[\d.]*)?$")
_GPU_FILES = ("/dev/nvidia-uvm", "/dev/kfd")
_MPI = re.compile(r"/libmpi(ch)?[._]")
_STRAY_PAGES_BYTES = 256 << 10  # a log line or a touched file counts as whole pages, of up to 64 KiB each


class _Counters(NamedTuple):
    time: float
    cpu_seconds: float
    system_seconds: float
    helpers_seconds: float
    queued_seconds: float
    wakeups: int | None
    moved: proc.BytesMoved


class RankMeter:
    def __init__(self, rank: Rank, sockets: Sockets, table: proc.Table) -> None:
        self.rank, self.pid = rank, rank.main.pid
        self.timeline: list[Doing] = []
        self.open_files = proc.open_files(self.pid)
        # The memory map of a process that is stuck in the kernel may be locked.
        self._mapped = set() if _is_stuck(self.pid) else proc.mapped_files(self.pid)
        self._first = self._counters(table)
        self._first_sockets = self.own_sockets(sockets)

    @property
    def runs_python(self) -> bool:
        return any(map(_PYTHON.search, self._mapped))

    def tick(self) -> None:
        doing = proc.doing(self.pid)
        if doing is Doing.GONE and self.rank.launched is not self.rank.main:
            doing = proc.doing(self.rank.launched.pid)  # a script that goes on to its next command
        if doing is Doing.ACCEPT and proc.awaits_a_datagram(self.pid):
            doing = Doing.SOCKET
        self.timeline.append(doing)

    def own_sockets(self, sockets: Sockets) -> dict[int, TcpSocket]:
        known = sockets or {}
        return {inode: known[inode] for inode in proc.socket_inodes(self.pid) if inode in known}

    def sample(self, sockets: Sockets, table: proc.Table) -> RankSample:
        first, last = self._first, self._counters(table)
        seconds = last.time - first.time

        def rate(before: float, after: float) -> float:
            return round(max(0.0, after - before) / seconds, 3)

        own = self.own_sockets(sockets)
        sent, received = _traffic(self._first_sockets, own)
        read, written = _file_traffic(first.moved, last.moved, sent, received)
        moved_on = proc.stat(self.pid) is None
        return RankSample(
            rank=self.rank.number,
            pid=self.pid,
            timeline="".join(doing.value for doing in self.timeline),
            program=one_line(self.rank.main.stat.name, 40),
            world=one_line(self.rank.world, 100),
            world_size=self.rank.world_size,
            age_seconds=time.clock_gettime(time.CLOCK_BOOTTIME) - self.rank.main.stat.started,
            runs_python=self.runs_python,
            has_gpu_open=any(path.startswith(_GPU_FILES) for path in self.open_files),
            is_mpi=self.rank.launched_by_mpi or any(map(_MPI.search, self._mapped)),
            cpu_percent=100 * rate(first.cpu_seconds, last.cpu_seconds),
            system_percent=100 * rate(first.system_seconds, last.system_seconds),
            helpers_cpu_percent=100 * rate(first.helpers_seconds, last.helpers_seconds),
            stopped_helper=self._stopped_helper(),
            queued_share=rate(first.queued_seconds, last.queued_seconds),
            wakeups=1 if moved_on else _difference(first.wakeups, last.wakeups),
            read_rate=rate(0, read),
            write_rate=rate(0, written),
            connections=None if sockets is None else sum(each.established for each in own.values()),
            tcp_rate=None if sockets is None else rate(0, sent + received),
            unreachable=tuple(sorted({each.remote_address for each in own.values() if each.unanswered})),
            kernel_wait=proc.kernel_wait(self.pid),
            nccl_version=nccl_version(self.pid, self._mapped),
        )

    def _counters(self, table: proc.Table) -> _Counters:
        family = {pid: stat for pid in table.family(self.rank.launched.pid) if (stat := proc.stat(pid))}
        main = family.get(self.pid, self.rank.main.stat)
        everyone = sum(stat.cpu_seconds + stat.reaped_seconds for stat in family.values())
        return _Counters(
            time.monotonic(),
            main.cpu_seconds,
            main.system_seconds,
            everyone - main.cpu_seconds,
            proc.queued_seconds(self.pid),
            proc.wakeups(self.pid),
            proc.bytes_moved(family),
        )

    def _stopped_helper(self) -> str:
        for helper in self.rank.main.family():
            if (
                helper.pid != self.pid
                and helper.stat.state == "T"
                and proc.doing(helper.pid) is Doing.STOPPED
            ):
                return f"{one_line(helper.stat.name, 40)} (pid {helper.pid})"
        return ""


def _is_stuck(pid: int) -> bool:
    for _ in range(5):
        if proc.doing(pid) is not Doing.UNINTERRUPTIBLE:
            return False
        time.sleep(0.01)
    return True


def _traffic(before: Mapping[int, TcpSocket], after: Mapping[int, TcpSocket]) -> tuple[int, int]:
    """Bytes sent and received."""
    sent = received = 0
    for inode, now in after.items():
        earlier = before.get(inode, now._replace(sent_bytes=0, received_bytes=0))
        sent += now.sent_bytes - earlier.sent_bytes
        received += now.received_bytes - earlier.received_bytes
    return sent, received


def _file_traffic(
    before: proc.BytesMoved, after: proc.BytesMoved, sent: int, received: int
) -> tuple[int, int]:
    """Bytes read and written. Only the counts of pages show what goes through a mapped file."""
    read = max(after.read - before.read - received, after.paged_in - before.paged_in)
    paged_out = after.paged_out - before.paged_out - _STRAY_PAGES_BYTES
    return read, max(after.written - before.written - sent, paged_out)


def _difference(before: int | None, after: int | None) -> int | None:
    return None if before is None or after is None else after - before
