"""What each rank was doing during a look, judged from its own sample alone.

The thresholds are our choices. They lie between the figures of recorded healthy and hung jobs.
"""

from dataclasses import dataclass
from enum import Enum

from slurm_gpucheck.jobs.diagnosis import Culprit
from slurm_gpucheck.jobs.live import frames
from slurm_gpucheck.jobs.live.samples import Doing, RankSample
from slurm_gpucheck.model.gpu_activity import GpuActivity

_STEADY = 0.9  # the share of samples in which a rank that stands still looks the same
_START_SECONDS = 1800.0  # PyTorch's own limit for ranks to meet
_BUSY_CPU_PERCENT = 15.0
_WRITE_RATE = 32e3  # bytes a second; logs and heartbeats stay below these three
_READ_RATE = 1e6
_TCP_RATE = 20e3
_PACED_WRITE_RATE = 2e3  # for a main thread that writes between short sleeps
_LINK_RATE = 1e6
_POLLING_SYSTEM_SHARE = 0.25
_OUTSIDE_WAITS = (Doing.TIMER, Doing.PIPE, Doing.CHILD)


class Role(Enum):
    """The value completes the sentence "The rank ..."."""

    WORKS = "works"
    COMPUTES = "computes"
    WRITES = "writes files"
    READS = "reads files"
    HELPED = "waits for its busy child processes"
    AWAITS_GPU = "waits for its GPU"  # which only spins
    AWAITS_PEERS = "waits for other ranks"
    BLOCKED = "is blocked"  # on a lock or in a poll, which may or may not be a wait for other ranks
    SPINS = "spins or computes"  # MPI waits look like work
    AWAY = "sleeps"  # on something that no other rank can end
    STUCK = "is stuck in the kernel"
    STOPPED = "is stopped"
    EXITED = "has exited"


WAITING = (Role.AWAITS_GPU, Role.AWAITS_PEERS, Role.BLOCKED, Role.SPINS)
WORKING = (Role.WORKS, Role.COMPUTES, Role.WRITES, Role.READS, Role.HELPED)
_BLOCKED_ON = {
    Doing.PIPE: "waits on a pipe or a terminal",
    Doing.CHILD: "waits for an idle child process",
    Doing.LOCK: "waits on a lock",
    Doing.POLL: "waits in a poll",
    Doing.ACCEPT: "waits for a connection",
    Doing.ASLEEP: "sleeps",
}


class GpuState(Enum):
    WORKS = "works"
    SPINS = "spins"  # always a kernel, but no arithmetic or memory traffic, as in a waiting collective
    IDLE = "idle"
    UNKNOWN = "unknown"


def gpu_state(gpu: GpuActivity | None) -> GpuState:
    """Utilisation reads 100% in a hung job too, so it never shows work by itself."""
    if gpu is None or gpu.busy_percent is None or gpu.has_strangers:
        return GpuState.UNKNOWN
    signs_of_work = (
        (gpu.memory_percent, 1.0),
        (gpu.tensor_percent, 0.05),
        (gpu.dram_percent, 0.5),
        (gpu.sm_percent, 60.0),
        (gpu.link_rate, _LINK_RATE),
        (gpu.watts, 0.65 * (gpu.limit_watts or float("inf"))),
    )
    if any(figure is not None and figure >= least for figure, least in signs_of_work):
        return GpuState.WORKS
    if gpu.busy_percent >= 95:
        return GpuState.SPINS
    return GpuState.IDLE if gpu.busy_percent < 2 else GpuState.WORKS


@dataclass
class Member:
    """A rank, with its node, its GPU and what it was doing."""

    sample: RankSample
    node: str | None
    gpu: GpuActivity | None = None
    shares_gpu: bool = False  # with other ranks of the job

    def __post_init__(self) -> None:
        timeline = self.sample.timeline or Doing.ASLEEP.value
        self.doing: Doing = Doing(max(sorted(set(timeline)), key=timeline.count))
        self.stack = self.sample.stacks[0].frames if self.sample.stacks else ()
        self.reading = frames.read(self.stack)
        self.gpu_state = gpu_state(self.gpu)
        self.role: Role = self._role()

    @property
    def rank(self) -> int:
        return self.sample.rank

    @property
    def device(self) -> str | None:
        return None if self.sample.gpu is None else f"GPU {self.sample.gpu}"

    @property
    def is_young(self) -> bool:
        return self.sample.age_seconds is not None and self.sample.age_seconds < _START_SECONDS

    @property
    def woke(self) -> bool:
        """Whether its main thread ran at all."""
        if self.sample.wakeups is None:
            return self.sample.cpu_percent >= 2
        return self.sample.wakeups > 0 or self.doing is Doing.RUNNING

    @property
    def in_collective(self) -> bool:
        return self.reading.in_collective or (self.reading.in_backward and self.doing is Doing.LOCK)

    @property
    def waits_by_spinning(self) -> bool:
        """MPI does, and so does a rank with a GPU. A GPU that can be read shows whether it is waited for."""
        return self.sample.is_mpi or (self.sample.has_gpu_open and self.gpu_state is GpuState.UNKNOWN)

    @property
    def action(self) -> str:
        if self.role is Role.BLOCKED and self.reading.loads_data:
            return "waits for its data loader"
        if self.role in (Role.AWAY, Role.BLOCKED) and self.doing in _BLOCKED_ON:
            return _BLOCKED_ON[self.doing]
        return str(self.role.value)

    @property
    def description(self) -> str:
        """Such as "sleeps at train.py:31 in load_batch"."""
        if self.reading.place and self.role not in (Role.WORKS, Role.EXITED):
            return f"{self.action} at {self.reading.place}"
        return self.action

    def share(self, *doings: Doing) -> float:
        timeline = self.sample.timeline
        return sum(timeline.count(doing.value) for doing in doings) / max(1, len(timeline))

    def share_waiting(self, *doings: Doing) -> float:
        """The share of those doings, without the time that its stacks show to be waits of its own."""
        own = sum(stack.share for stack in self.sample.stacks if frames.read(stack.frames).waits_locally)
        return min(self.share(*doings), 1 - own)

    def blamed(self, evidence: str, suspect_node: bool = False) -> Culprit:
        return Culprit(self.rank, self.node, self.device, evidence, suspect_node)

    def _role(self) -> Role:
        sample = self.sample
        last_third = set(sample.timeline[len(sample.timeline) * 2 // 3 :])
        if sample.timeline.endswith(Doing.GONE.value):
            return Role.EXITED
        if last_third == {Doing.STOPPED.value}:
            return Role.STOPPED
        paces_itself = self.doing is Doing.TIMER and self.woke
        if sample.write_rate >= (_PACED_WRITE_RATE if paces_itself else _WRITE_RATE):
            return Role.WRITES
        if sample.read_rate >= _READ_RATE:
            return Role.READS
        if self.doing is Doing.UNINTERRUPTIBLE and self._stands_still() and not self.woke:
            return Role.STUCK
        if self.gpu_state is GpuState.WORKS or (sample.tcp_rate or 0) >= _TCP_RATE:
            return Role.WORKS
        if self._awaits_gpu():
            return Role.AWAITS_GPU
        if not self._stands_still() or self.doing is Doing.UNINTERRUPTIBLE:
            return Role.WORKS
        if self.doing is Doing.RUNNING:
            return self._running_role()
        return self._sleeping_role()

    def _stands_still(self) -> bool:
        stacks = self.sample.stacks
        return self.share(self.doing) >= _STEADY and (not stacks or stacks[0].share >= _STEADY)

    def _awaits_gpu(self) -> bool:
        if self.gpu_state is not GpuState.SPINS or len(self.sample.stacks) > 1 or self.sample.holds_gil:
            return False
        if self._exchanges_messages() or (self.doing in _OUTSIDE_WAITS and not self.woke):
            return False
        # On a shared GPU the kernel may be another rank's. A rank that waits for its own spins on the CPU.
        return not self.shares_gpu or self.share(Doing.RUNNING) >= _STEADY

    def _exchanges_messages(self) -> bool:
        """A few bytes show progress, except under NCCL, whose threads send heartbeats in a hung job too."""
        if self._sends_heartbeats():
            return bool(self.sample.tcp_rate) and len(self.sample.stacks) > 1
        return bool(self.sample.tcp_rate)

    def _sends_heartbeats(self) -> bool:
        """NCCL may be linked statically, and PyTorch loads it in jobs that use no GPU."""
        loads_nccl = bool(self.sample.nccl_version)
        return self.sample.has_gpu_open or (loads_nccl and self.gpu_state is GpuState.SPINS)

    def _running_role(self) -> Role:
        sample = self.sample
        if self._exchanges_messages():
            return Role.WORKS
        polls = sample.system_percent >= _POLLING_SYSTEM_SHARE * sample.cpu_percent > 0
        if polls or (not sample.holds_gil and (self.waits_by_spinning or self.reading.in_collective)):
            return Role.SPINS
        return Role.COMPUTES

    def _sleeping_role(self) -> Role:
        sample = self.sample
        if self.woke and (self._exchanges_messages() or not (sample.connections or self._sends_heartbeats())):
            return Role.WORKS
        if self.in_collective or self.doing is Doing.SOCKET:
            return Role.AWAITS_PEERS
        if sample.helpers_cpu_percent >= _BUSY_CPU_PERCENT:
            return Role.HELPED
        if self.doing is Doing.TIMER and not self.woke:
            return Role.AWAY
        if sample.cpu_percent >= _BUSY_CPU_PERCENT:
            return Role.COMPUTES  # in other threads
        return Role.AWAY if self.doing in _OUTSIDE_WAITS else Role.BLOCKED
