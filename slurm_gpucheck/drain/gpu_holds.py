"""Keeping jobs off one GPU. Slurm cannot drain a GPU, so a job of ours, the holder, sleeps on it.

    gpucheck-gpu.UNTIL.NUMBER.INDEX.ADDRESS.CARD.NODE    a marker, years ahead: the hold itself
    gpucheck-guard.NODE                                  keeps users' jobs off the node while it has no holder

Slurm takes no request for a GPU by its index. So we ask for every free GPU, each in a job of its own, and
keep the job that got the right one.
"""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.model.gpu_hold import GpuHold
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.job_start import JobStart, poll_seconds
from slurm_gpucheck.slurm.model import RESERVATION_PREFIX, Job, JobRequest, Node, Reservation

JOB_NAME = "gpucheck-hold"
GUARD_PREFIX = f"{RESERVATION_PREFIX}guard."
_PREFIX = f"{RESERVATION_PREFIX}gpu."
_MARKER = re.compile(rf"{re.escape(_PREFIX)}(\d+)\.(\d+)\.(\d+)\.(\w+)-(\w+)-(\w+)-(\w+)\.(\w*)\.")
_SCRIPT = "#!/bin/sh\nexec sleep infinity\n"
_MEMORY_MIB = 32
_START_SECONDS = 30.0
_CLEAR_SECONDS = 10.0


def listed(reservations: Iterable[Reservation]) -> dict[str, list[GpuHold]]:
    """By node. Those that have run out too."""
    holds = defaultdict(list)
    for reservation in reservations:
        if reservation.nodes and (found := _MARKER.match(reservation.name)):
            address = f"{found[4]}:{found[5]}:{found[6]}.{found[7]}"
            hold = GpuHold(int(found[2]), int(found[3]), address, found[8], float(found[1]))
            holds[reservation.nodes].append(hold)
    return dict(holds)


def guarded(reservations: Iterable[Reservation]) -> dict[str, float]:
    """By node, since when."""
    return {each.nodes: each.start or 0.0 for each in reservations if each.name.startswith(GUARD_PREFIX)}


class HeldNode:
    """One node's holds in Slurm. Each step may be repeated, and two processes may take it at once."""

    def __init__(self, slurm: Slurm, name: str) -> None:
        self.slurm, self.name = slurm, name
        self._suffix = re.sub(r"[^\w.-]", "-", name)
        self._guard = GUARD_PREFIX + self._suffix

    def holds(self) -> list[GpuHold]:
        return listed(self.slurm.reservations()).get(self.name, [])

    def add(self, hold: GpuHold) -> None:
        """Replaces an earlier hold of the same slot."""
        earlier = [old for old in self.holds() if old.address == hold.address]
        if hold not in earlier:
            self.slurm.reserve_far_ahead(self._marker(hold), [self.name])
        self.remove([old for old in earlier if old != hold])

    def remove(self, holds: Iterable[GpuHold]) -> None:
        """Follow it with `settle` or `step_aside`."""
        for hold in holds:
            self._delete(self._marker(hold))

    def step_aside(self, holds: Sequence[GpuHold]) -> None:
        """Lets the node become idle, as a test or a reboot needs. The guard takes the holders' place."""
        self.raise_guard(holds)
        self.slurm.cancel([job.id for job in self._holders()])

    def settle(self, node: Node, holds: Sequence[GpuHold], is_stopped: Callable[[], bool] = bool) -> str:
        """Gives each hold its holder, ends all other holders, and then opens the node to jobs.

        Returns why the node stays closed, or nothing.
        """
        wanted = {hold.slurm_index for hold in holds}
        problem = ""
        starts: list[JobStart] = []
        try:
            if missing := wanted - self._holders_of(wanted).keys():
                self.raise_guard(holds)
                starts = self._one_for_each_free_gpu(node, holds, missing)
                problem = self._start(starts, wanted, is_stopped)
        finally:
            ours = {job.id for job in self._holders()} | {start.job_id for start in starts if start.job_id}
            kept = self._holders_of(wanted)
            self.slurm.cancel(sorted(ours - {job.id for job in kept.values()}))
        if wanted - kept.keys():
            return problem or "a job is using that GPU"
        self._lower_guard([job.id for job in kept.values()])
        for hold in holds:
            self._outlast(kept[hold.slurm_index], hold.until)
        return ""

    def _outlast(self, holder: Job, until: float) -> None:
        """A hold can be prolonged, and root may give a running job more than its partition's MaxTime."""
        if holder.start and holder.end and holder.end < until:
            self.slurm.set_time_limit(holder.id, math.ceil((until - holder.start) / 60))

    def _one_for_each_free_gpu(
        self, node: Node, holds: Sequence[GpuHold], missing: set[int]
    ) -> list[JobStart]:
        count, indices = self.slurm.gpus_in_use(self.name)
        if missing <= indices:
            return []
        request = self._request(
            node._replace(partitions=self.slurm.sharing_partitions(node.partitions)), holds
        )
        return [JobStart(self.slurm, request) for _ in range(node.gpus - count)]

    def _start(self, starts: Sequence[JobStart], wanted: set[int], is_stopped: Callable[[], bool]) -> str:
        """Waits until the wanted GPUs are ours, or all the jobs run. Returns why some did not start."""
        for start in starts:
            start.submit()
        began, waiting = time.monotonic(), starts
        while waiting and not wanted <= self._holders_of(wanted).keys():
            waited = time.monotonic() - began
            if waited > _START_SECONDS or is_stopped():
                return f"the job that is to keep that GPU has not started ({waiting[0].waits_for})"
            time.sleep(poll_seconds(waited))
            waiting = [start for start in waiting if self._is_waiting(start)]
        if any(len(self.slurm.gpus_of_job(job.id)) > 1 for job in self._holders()):
            return "Slurm gives each job on this node all of its GPUs"
        return ""

    def _is_waiting(self, start: JobStart) -> bool:
        job = self.slurm.job(start.job_id)
        return job is not None and job.state in ("pending", "configuring") and not start.is_running()

    def _holders(self) -> list[Job]:
        return [job for job in self.slurm.own_jobs_named(JOB_NAME) if job.nodes == self.name]

    def _holders_of(self, wanted: set[int]) -> dict[int, Job]:
        """By Slurm's index, the running job that has that GPU and no other."""
        found = {}
        for job in self._holders() if wanted else []:
            indices = self.slurm.gpus_of_job(job.id) if job.state == "running" else frozenset()
            if len(indices) == 1 and indices <= wanted:
                found[min(indices)] = job
        return found

    def _request(self, node: Node, holds: Sequence[GpuHold]) -> JobRequest:
        request = JobRequest.for_nodes(JOB_NAME, [node], _minutes_left(holds), _SCRIPT, self._guard)
        return request._replace(gpus_per_node=1, cpus_per_node=1, memory_mib=_MEMORY_MIB)

    def raise_guard(self, holds: Sequence[GpuHold]) -> None:
        """It runs out with the holds, so that no node is stranded if the sweeper has stopped."""
        if not self._exists(self._guard):
            try:
                self.slurm.reserve(self._guard, [self.name], _minutes_left(holds) + 1)
            except SlurmError:
                if not self._exists(self._guard):
                    raise

    def _lower_guard(self, holders: Iterable[str]) -> None:
        """Slurm deletes no reservation that a job is in, and the cancelled ones take a moment to leave."""
        if not self._exists(self._guard):
            return None
        for job_id in holders:
            self.slurm.leave_reservation(job_id)
        began = time.monotonic()
        while time.monotonic() - began < _CLEAR_SECONDS:
            with suppress(SlurmError):
                return self._delete(self._guard)
            time.sleep(poll_seconds(time.monotonic() - began))
        self._delete(self._guard)

    def _delete(self, reservation: str) -> None:
        try:
            self.slurm.delete_reservation(reservation)
        except SlurmError:
            if self._exists(reservation):
                raise

    def _exists(self, reservation: str) -> bool:
        return any(each.name == reservation for each in self.slurm.reservations())

    def _marker(self, hold: GpuHold) -> str:
        address = re.sub(r"[:.]", "-", hold.address)
        fields = (int(hold.until), hold.number, hold.slurm_index, address, hold.card, self._suffix)
        return _PREFIX + ".".join(map(str, fields))


def _minutes_left(holds: Sequence[GpuHold]) -> int:
    return max(1, math.ceil((max(hold.until for hold in holds) - time.time()) / 60))
