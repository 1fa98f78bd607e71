"""What a look at a running job brings back from each node. Rates are per second."""

from dataclasses import dataclass
from enum import Enum

from slurm_gpucheck.model.gpu_activity import GpuActivity

BATCH_WORLD = "batch"  # the world of a batch script itself


class Doing(str, Enum):
    """What a rank's main thread does at one moment. A timeline has one of these letters for each moment."""

    RUNNING = "R"
    STOPPED = "T"  # by a signal or a debugger
    UNINTERRUPTIBLE = "D"
    TIMER = "t"
    SOCKET = "n"
    ACCEPT = "a"
    POLL = "p"
    LOCK = "l"
    PIPE = "i"  # or a terminal
    CHILD = "c"
    ASLEEP = "S"  # the kernel does not say on what
    GONE = "X"


@dataclass(frozen=True)
class Stack:
    frames: tuple[str, ...]  # innermost first, each as "load_batch (train.py:31)"
    share: float  # of the samples of the main thread


@dataclass(frozen=True)
class RankSample:
    rank: int
    pid: int
    timeline: str  # of Doing's letters
    program: str = ""
    world: str = ""  # equal for ranks that were launched together
    world_size: int = 0  # as the launcher says; 0 if it does not
    age_seconds: float | None = None
    gpu: int | None = None  # the `number` of one of the node's GPUs
    runs_python: bool = False
    has_gpu_open: bool = False  # also where its GPU cannot be told or read
    is_mpi: bool = False
    cpu_percent: float = 0.0  # all its threads
    system_percent: float = 0.0  # the part of that spent in the kernel
    helpers_cpu_percent: float = 0.0  # its descendants, such as loaders and compilers
    stopped_helper: str = ""  # the name and pid of a descendant that is stopped
    queued_share: float = 0.0  # of the time, in which the main thread waited for a CPU
    wakeups: int | None = None  # of the main thread
    read_rate: float = 0.0  # bytes, with its descendants
    write_rate: float = 0.0
    connections: int | None = None  # established TCP connections
    tcp_rate: float | None = None  # bytes over them, both ways
    unreachable: tuple[str, ...] = ()  # addresses that do not acknowledge what it sends
    kernel_wait: str = ""  # the kernel function that it was last seen to sleep in
    stacks: tuple[Stack, ...] = ()  # the commonest first
    holds_gil: bool = False  # its main thread runs Python, not a library's wait
    nccl_version: str = ""  # "unknown" if NCCL is loaded but does not tell


@dataclass(frozen=True)
class DeviceEvent:
    """A fault of a GPU or a port that the job uses."""

    device: str
    text: str
    gpu: int | None = None  # None for a port
    is_the_jobs: bool = False  # an Xid that the job's own code causes


@dataclass(frozen=True)
class Output:
    """The files that the job's processes have as standard output and error."""

    quiet_seconds: float  # since the last write to any of them
    grown_bytes: int = 0


@dataclass(frozen=True)
class NodeSample:
    node: str
    seconds: float
    ranks: tuple[RankSample, ...] = ()
    gpus: tuple[GpuActivity, ...] = ()  # the job's own
    driver_is_silent: bool = False  # the GPUs' driver did not answer in time
    events: tuple[DeviceEvent, ...] = ()
    rdma_rate: float | None = None  # bytes over the node's RDMA ports, other jobs' too
    addresses: tuple[str, ...] = ()  # its own ends of the ranks' connections
    output: Output | None = None
    gpu_problem: str = ""  # why their figures could not be read
    unread: tuple[str, ...] = ()  # stacks and Xids that could not be read, and why
