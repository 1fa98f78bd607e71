"""What we read from Slurm, and what we ask of it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.model.reason import Reason

RESERVATION_PREFIX = "gpucheck-"
FAR_AHEAD_WEEKS = 2600  # from a marker reservation's last renewal to its start
FENCE_PREFIX = f"{RESERVATION_PREFIX}test."
DOCTOR_RESERVATION = f"{RESERVATION_PREFIX}doctor"
_POWERED_DOWN = frozenset({"power_down", "powering_down", "powered_down"})
_NOT_READY = frozenset(
    "completing not_responding no_respond fail invalid invalid_reg reboot_requested reboot_issued reboot "
    "power_down powered_down powering_down powering_up power_up".split()
)
_SILENT = _NOT_READY - {"completing", "reboot_requested"} | {"down", "future"}


class Node(NamedTuple):
    name: str
    states: frozenset[str]  # in lower case: the base state and its flags, such as {"idle", "drain"}
    reason: str = ""
    reason_user: str = ""
    reason_time: float | None = None
    comment: str = ""
    partitions: tuple[str, ...] = ()  # those that are up
    gres: str = ""
    extra: str = ""  # the node's Extra field: free text that survives a resume and a restart

    @property
    def out_of_service(self) -> bool:
        """By the flags, never by the reason: some releases keep a reason after a resume."""
        return not self.states.isdisjoint(("drain", "down", "fail"))

    @property
    def idle(self) -> bool:
        """Up, with no job running or completing. It may be drained."""
        return "idle" in self.states and self.states.isdisjoint(_NOT_READY)

    @property
    def answers(self) -> bool:
        """Whether its slurmd can be expected to start a task."""
        return self.states.isdisjoint(_SILENT)

    @property
    def is_powered_down(self) -> bool:
        """Whether Slurm's power saving has switched it off, or is about to."""
        return not self.states.isdisjoint(_POWERED_DOWN) and "powering_up" not in self.states

    @property
    def available(self) -> bool:
        """Ready for a job right now."""
        return self.idle and bool(self.partitions) and self.states <= {"idle", "cloud", "dynamic_norm"}

    @property
    def gpus(self) -> int:
        return sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)*(\d+)(?=$|[,(])", self.gres)))

    @property
    def our_reason(self) -> Reason | None:
        """Set only while the node is drained by us."""
        return Reason.parse(self.reason) if "drain" in self.states else None


@lru_cache(maxsize=64)  # each pass of the sweeper asks for the same few
def _names_in(hosts: str) -> frozenset[str]:
    from slurm_gpucheck.system.hostlist import expand  # it is slow to import, and most hooks never need it

    return frozenset(expand(hosts))


class Reservation(NamedTuple):
    name: str
    nodes: str  # a host list
    active: bool
    flags: frozenset[str] = frozenset()
    start: float | None = None
    end: float | None = None

    @property
    def ours(self) -> bool:
        return self.name.startswith(RESERVATION_PREFIX)

    @property
    def is_maintenance(self) -> bool:
        """Its users' jobs can start inside any other reservation, ours too."""
        return "maint" in self.flags

    @property
    def never_begins(self) -> bool:
        """A floating reservation stays a fixed time ahead, to keep long jobs off its nodes."""
        return "time_float" in self.flags

    @property
    def command_to_end_maintenance(self) -> str:
        return f"scontrol update reservationname={self.name} flags-=MAINT"

    @property
    def node_names(self) -> frozenset[str]:
        return _names_in(self.nodes)

    @property
    def is_fence(self) -> bool:
        """A fence keeps jobs off nodes under test."""
        return self.name.startswith(FENCE_PREFIX)


class Partition(NamedTuple):
    """A limit that is not set is None."""

    name: str
    max_minutes: int | None = None
    min_nodes: int = 0
    max_nodes: int | None = None
    max_cpus_per_node: int | None = None
    max_mib_per_node: int | None = None
    max_mib_per_cpu: int | None = None
    saves_power: bool = False  # it has a SuspendTime of its own
    topology: str = ""  # the name of its own, from Slurm 25.05
    restricts_accounts: bool = False  # it allows or denies certain accounts or QOSs


class Topology(NamedTuple):
    """Host lists, by name. Both are empty if Slurm has no topology."""

    switches: dict[str, str] = {}  # each leaf switch or block
    islands: dict[str, str] = {}  # each block or separate tree of switches; a small job cannot span two


class NodeSize(NamedTuple):
    cpus: int
    memory_mib: int


class Location(NamedTuple):
    """Where this machine has Slurm. A hook's bare environment does not say."""

    bin_dir: str | None  # None if its commands were not found
    conf: str | None  # None if they find slurm.conf by themselves


class Job(NamedTuple):
    id: str
    state: str  # in lower case
    partitions: tuple[str, ...] = ()
    reason: str = ""  # why it is pending
    nodes: str = ""  # a host list
    name: str = ""
    admin_comment: str = ""
    start: float | None = None
    end: float | None = None
    uid: int | None = None
    node_count: int = 0
    comment: str = ""


class JobDetails(NamedTuple):
    """All that Slurm knows of one job. The name, the comment and the paths are its owner's text."""

    id: str  # a plain number, for a task of an array too
    state: str  # in lower case
    uid: int
    gid: int | None = None
    user: str = ""
    name: str = ""
    nodes: str = ""  # a host list
    batch_host: str = ""  # accounting does not keep it
    start: float | None = None
    end: float | None = None  # of a running job, when its time limit runs out
    exit_code: int = 0
    signal: int = 0
    derived_exit_code: int = 0  # the highest among its steps
    reason: str = ""
    comment: str = ""
    admin_comment: str = ""
    workdir: str = ""
    stdout: str = ""  # an absolute path; empty if Slurm does not know it
    stderr: str = ""
    array_job_id: str = ""
    array_task_id: str = ""
    failed_node: str = ""  # from accounting, in Slurm 23.02 and later
    restarts: int = 0
    is_batch: bool = False
    may_requeue: bool = False
    required_nodes: str = ""  # a host list
    has_released_nodes: bool = False  # it is completing, and `nodes` has only those whose epilogs still run
    from_accounting: bool = False  # the controller has forgotten it


class JobRequest(NamedTuple):
    """A job of ours on exactly these nodes. By default it takes the whole of each."""

    name: str
    nodes: tuple[str, ...]
    partitions: tuple[str, ...]  # it starts in any one of them
    minutes: int
    gpus_per_node: int = 0
    script: str = ""  # of a batch job
    reservation: str = ""
    memory_mib: int | None = None  # on each node; None: all of it
    cpus_per_node: int | None = None  # None: the whole node

    @classmethod
    def for_nodes(
        cls, name: str, nodes: Sequence[Node], minutes: int, script: str = "", reservation: str = ""
    ) -> "JobRequest":
        """Asks for all GPUs of the nodes, in the partitions that they share."""
        names = tuple(node.name for node in nodes)
        gpus = min(node.gpus for node in nodes)
        return cls(name, names, shared_partitions(nodes), minutes, gpus, script, reservation)


class JobRefused(SlurmError):
    """The controller answered, and would not take the job."""


def shared_partitions(nodes: Sequence[Node]) -> tuple[str, ...]:
    """The partitions that are up and hold all of the nodes."""
    return tuple(name for name in nodes[0].partitions if all(name in node.partitions for node in nodes))


class StepRequest(NamedTuple):
    """One command on each of some nodes."""

    command: tuple[str, ...]
    nodes: tuple[str, ...]
    job_id: str | None = None  # None: outside any job, which only root may do, on drained nodes too
    tasks_per_node: int = 1
    mpi: bool = False  # the tasks form one MPI program, which ends when any of them fails


class LaunchFailure(NamedTuple):
    node: str
    why: str
