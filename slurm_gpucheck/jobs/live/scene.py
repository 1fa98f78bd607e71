"""All nodes' samples of one job, joined into what the judges ask about."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, State
from slurm_gpucheck.jobs.live.ras import RasReport
from slurm_gpucheck.jobs.live.roles import WAITING, WORKING, Member, Role
from slurm_gpucheck.jobs.live.samples import BATCH_WORLD, Doing, NodeSample, RankSample
from slurm_gpucheck.jobs.wording import ranks_in_words

_RDMA_RATE = 10e6  # bytes a second; a file system's own chatter stays below it
_MOST_RANKS = 1 << 20  # the size is a variable of the job's
_OUT_OF_PLAY = (Role.EXITED, Role.STOPPED, Role.STUCK)


@dataclass(frozen=True)
class Verdict:
    state: State
    cause: Cause
    confidence: Confidence
    summary: str
    culprits: tuple[Culprit, ...] = ()
    advice: tuple[str, ...] = ()


@dataclass
class Scene:
    nodes: Sequence[NodeSample]
    members: list[Member]
    silent_nodes: Mapping[str, str] = field(default_factory=dict)  # each with what Slurm said
    failed_nodes: Mapping[str, str] = field(default_factory=dict)  # a broken tool is not a broken node
    ras: RasReport | None = None

    def __post_init__(self) -> None:
        self._by_role: dict[Role, list[Member]] = defaultdict(list)
        for member in self.members:
            self._by_role[member.role].append(member)
        self.unseen_nodes = {**self.silent_nodes, **self.failed_nodes}
        self.waiting = self.having(*WAITING)
        self.working = self.having(*WORKING)
        self.seconds = max((node.seconds for node in self.nodes), default=0.0)
        outputs = [node.output for node in self.nodes if node.output]
        self.quiet_seconds = min((output.quiet_seconds for output in outputs), default=None)
        self.output_grew = any(output.grown_bytes for output in outputs)

    def having(self, *roles: Role) -> list[Member]:
        return [member for role in roles for member in self._by_role[role]]

    @property
    def most_wait(self) -> bool:
        """At least half of the ranks that could run stood waiting throughout."""
        return bool(self.waiting) and 2 * len(self.waiting) >= len(self.members) - len(
            self.having(*_OUT_OF_PLAY)
        )

    @property
    def moves_rdma(self) -> bool:
        """Every node must, as the counters take in other jobs' traffic."""
        return all((node.rdma_rate or 0) >= _RDMA_RATE for node in self.nodes if node.ranks)

    @property
    def is_starting(self) -> bool:
        """The ranks are young, and one of them still imports, waits to be called, or sets up its group."""
        return any(
            member.is_young and (member.reading.starts or member.doing is Doing.ACCEPT)
            for member in self.members
        )

    def quiet_for(self, seconds: float) -> bool:
        return self.quiet_seconds is not None and self.quiet_seconds >= seconds

    def missing_ranks(self) -> list[int]:
        """Those that the launcher started and no node found."""
        size = max((member.sample.world_size for member in self.members), default=0)
        return sorted(set(range(min(size, _MOST_RANKS))) - {member.rank for member in self.members})


def worlds(nodes: Sequence[NodeSample]) -> list[list[Member]]:
    """The job's programs, each as its ranks in order. The main one comes first."""
    found: dict[str, list[Member]] = defaultdict(list)
    for node in nodes:
        gpus = {gpu.number: gpu for gpu in node.gpus}
        users = Counter((rank.world, rank.gpu) for rank in node.ranks)
        for rank in node.ranks:
            gpu = None if rank.gpu is None else gpus.get(rank.gpu)
            is_shared = gpu is not None and (gpu.is_shared or users[rank.world, rank.gpu] > 1)
            found[rank.world].append(Member(rank, node.node or None, gpu, is_shared))
    if len(found) > 1:
        found.pop(BATCH_WORLD, None)  # the script only waits for the others
    ordered = [sorted(members, key=lambda member: member.rank) for members in found.values()]
    return sorted(ordered, key=weight, reverse=True)


def weight(members: Sequence[Member]) -> tuple[int, int]:
    return sum(_talks(member.sample) for member in members), len(members)


def _talks(rank: RankSample) -> bool:
    """Tells a parallel program from a monitor or a shell that runs beside it."""
    return bool(rank.has_gpu_open or rank.is_mpi or rank.connections)


def named(members: Sequence[Member]) -> str:
    return ranks_in_words(member.rank for member in members)


def named_which(members: Sequence[Member]) -> str:
    """Opens a clause with a verb in the singular: "rank 2, which" or "ranks 2-3, each of which"."""
    return f"{named(members)}, {'which' if len(members) == 1 else 'each of which'}"
