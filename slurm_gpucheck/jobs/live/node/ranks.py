"""Finding a job's ranks among this node's processes, by the variables that launchers set.

They are real processes, so they are read from the real /proc whatever GPUCHECK_ROOT says.
"""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from slurm_gpucheck.jobs.live.node import proc
from slurm_gpucheck.jobs.live.samples import BATCH_WORLD

# The variables for a rank, the number of ranks, and the rank within its node. An inner launcher comes first.
_LAUNCHERS = {
    "torchrun": ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    "Open MPI": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    "MPI": ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    "srun": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
}
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh")
_ENVIRONMENT_SECONDS = 2.0


@dataclass
class Process:
    pid: int
    stat: proc.Stat
    environment: dict[str, str] = field(default_factory=dict)
    children: list["Process"] = field(default_factory=list)

    def family(self) -> Iterator["Process"]:
        """Itself and its descendants."""
        yield self
        for child in self.children:
            yield from child.family()

    @property
    def identity(self) -> tuple[str | None, ...]:
        names = (name for rank, _, local_rank in _LAUNCHERS.values() for name in (rank, local_rank))
        return tuple(self.environment.get(name) for name in names)


@dataclass(frozen=True)
class Rank:
    number: int
    local_number: int
    world: str
    world_size: int
    launched: Process  # the process that the launcher started
    main: Process  # the one that does the work: `launched`, or what that wraps

    @property
    def launched_by_mpi(self) -> bool:
        return any(
            name in self.main.environment for name in ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")
        )


def job_processes(job_id: str, node: str) -> list[Process]:
    """The tops of the job's process trees on this node, without gpucheck's own steps."""
    processes = _own_users_processes()
    _read_environments(list(processes.values()))
    for process in processes.values():
        if parent := processes.get(process.stat.parent):
            parent.children.append(process)

    def tops(process: Process) -> Iterator[Process]:
        environment = process.environment
        if environment.get("SLURM_JOB_ID") == job_id and environment.get("SLURMD_NODENAME") == node:
            yield process
        else:
            for child in process.children:
                yield from tops(child)

    roots = [process for process in processes.values() if process.stat.parent not in processes]
    found = [top for root in roots for top in tops(root) if not _is_gpucheck(top)]
    for top in found:
        _inherit_lost_environments(top)
    return found


def is_of_job(pid: int, job_id: str) -> bool:
    """By its own variables, or by those of the nearest ancestor that still has any."""
    while found := proc.stat(pid):
        if found.state != "D" and (its_job := proc.environment(pid).get("SLURM_JOB_ID")):
            return its_job == job_id
        pid = found.parent
    return False


def ranks_in(tops: list[Process]) -> list[Rank]:
    """Where several trees claim one rank, as with a daemon that a rank started, the oldest is the rank."""
    ranks: dict[tuple[str, int], Rank] = {}
    for top in sorted(tops, key=lambda process: process.stat.started):
        for launched in _innermost_launched(top):
            if rank := _as_rank(launched):
                for each in _spawned_ranks(rank) or [rank]:
                    ranks.setdefault((each.world, each.number), each)
    return list(ranks.values())


def _own_users_processes() -> dict[int, Process]:
    return {
        pid: Process(pid, stat)
        for pid, stat in proc.Table().stats.items()
        if stat.state not in "ZX" and proc.real_uid(pid) == os.getuid()
    }


def _read_environments(processes: list[Process]) -> None:
    """In threads, as the read blocks on a process that is stuck in the kernel with its memory locked."""

    def read(batch: list[Process]) -> None:
        for process in batch:
            process.environment = proc.environment(process.pid)

    batches: dict[int, list[Process]] = defaultdict(list)
    for process in processes:
        batches[process.pid if process.stat.state == "D" else 0].append(process)
    threads = [threading.Thread(target=read, args=(batch,), daemon=True) for batch in batches.values()]
    deadline = time.monotonic() + _ENVIRONMENT_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))


def _is_gpucheck(top: Process) -> bool:
    """This look, or another that runs at the same time. A site's wrapper may stand above it."""
    if top.stat.state == "D":
        return top.pid == os.getpid()
    return proc.arguments(top.pid)[-1:] == ["node-task"]


def _inherit_lost_environments(top: Process) -> None:
    """`env -i` and setproctitle wipe a process's variables. It then belongs to its parent's rank."""
    for process in top.family():
        for child in process.children:
            if not any(child.identity):
                child.environment = process.environment


def _innermost_launched(process: Process) -> list[Process]:
    """The processes that bring a new rank number and start no process with yet another."""

    def below(parent: Process) -> Iterator[Process]:
        for child in parent.children:
            if child.identity == process.identity:
                yield from below(child)
            else:
                yield from _innermost_launched(child)

    return list(below(process)) or [process]


def _as_rank(launched: Process) -> Rank | None:
    main = _unwrapped(launched)
    environment = launched.environment
    for launcher, names in _LAUNCHERS.items():
        number, size, local_number = (_whole_number(environment.get(name)) for name in names)
        if number is None:
            continue
        if launcher == "torchrun":
            world = f"torchrun {environment.get('MASTER_ADDR')}:{environment.get('MASTER_PORT')}"
        elif launcher != "srun":
            world = launcher
        elif size is None:
            world = BATCH_WORLD
        else:
            world = f"step {environment.get('SLURM_STEP_ID')}"
        if local_number is None:
            local_number = _whole_number(environment.get("SLURM_LOCALID"))
        return Rank(number, local_number or 0, world, size or 0, launched, main)
    return None


def _whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 8 else None


def _unwrapped(process: Process) -> Process:
    """Past shells, `time`, container runtimes and the like, which only wait for the program that they ran."""
    while process.children and _is_wrapper(process):
        process = max(process.children, key=lambda child: sum(p.stat.cpu_seconds for p in child.family()))
    return process


def _is_wrapper(process: Process) -> bool:
    if process.stat.state != "S":
        return False
    if process.stat.name in _SHELLS:
        return True
    waits_for_child = proc.kernel_wait(process.pid) in ("do_wait", "sigsuspend")
    return waits_for_child and not proc.socket_inodes(process.pid)


def _spawned_ranks(task: Rank) -> list[Rank]:
    """torch.multiprocessing.spawn sets no variable. Its ranks are numbered in the order of their start."""
    workers = [
        child
        for child in sorted(task.main.children, key=lambda child: (child.stat.started, child.pid))
        if child.stat.state != "D"
        and "--multiprocessing-fork" in proc.arguments(child.pid)
        and proc.has_mapped(child.pid, "libtorch")
    ]
    if len(workers) < 2 or proc.socket_inodes(task.main.pid):  # a rank's data loaders look the same
        return []
    size = task.world_size * len(workers)
    return [
        Rank(
            task.number * len(workers) + position, position, f"spawned in {task.world}", size, worker, worker
        )
        for position, worker in enumerate(workers)
    ]
