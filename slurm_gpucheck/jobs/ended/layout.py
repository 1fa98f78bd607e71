"""Which process is which rank, and where it ran, pieced together from all of a job's output."""

from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from slurm_gpucheck.jobs.ended.log import Log, Member, Speaker

K = TypeVar("K")
V = TypeVar("V")


def _unambiguous(pairs: Iterable[tuple[K, V | None]]) -> dict[K, V]:
    """The keys that have one value only. Restarts and containers give some keys two."""
    values: dict[K, V] = {}
    ambiguous = set()
    for key, value in pairs:
        if value is not None and values.setdefault(key, value) != value:
            ambiguous.add(key)
    return {key: value for key, value in values.items() if key not in ambiguous}


class Layout:
    def __init__(
        self, logs: Collection[Log], job_nodes: Collection[str] = (), had_more_nodes: bool = False
    ) -> None:
        self._job_nodes = frozenset(job_nodes)
        self._only_node = next(iter(job_nodes)) if len(job_nodes) == 1 and not had_more_nodes else None
        printed = [hit.speaker for log in logs for hit in log.hits]
        ended = [each.speaker for log in logs for each in log.exits]
        self.ranks = {rank for log in logs for rank in log.ranks_seen}
        self.ranks.update(each.rank for each in [*printed, *ended] if each.rank is not None)
        members = _of_the_whole_job([member for log in logs for member in log.members], self.ranks)
        self.stated_size = max([0, *(log.world_size for log in logs), *(each.size for each in members)])
        speakers = [*printed, *ended, *(each.speaker._replace(rank=each.rank) for each in members)]
        speakers = [self._with_slurm_name(each) for each in set(speakers)]
        self._tasks_are_ranks = not any(log.has_launcher for log in logs) and _tasks_match(
            speakers, self.ranks
        )
        if self._tasks_are_ranks:
            speakers = [self._with_task_as_rank(each) for each in speakers]
        self.ranks.update(each.rank for each in speakers if each.rank is not None)

        self._rank_by_process = _unambiguous(((s.node, s.pid), s.rank) for s in speakers if s.pid)
        self._rank_by_pid = _unambiguous((s.pid, s.rank) for s in speakers if s.pid)
        self._rank_by_local = _unambiguous(
            ((s.task, s.local_rank), s.rank) for s in speakers if None not in (s.task, s.local_rank)
        )
        self._node_by_task: dict[int | None, str] = _unambiguous(
            (s.task, s.node) for s in speakers if s.task is not None
        )
        self._node_by_rank: dict[int | None, str] = _unambiguous(
            (s.rank, s.node or self._node_by_task.get(s.task)) for s in speakers if s.rank is not None
        )
        self._device_by_rank = _unambiguous((each.rank, each.speaker.device) for each in members)
        self._node_by_address: Mapping[str, str] = {
            address: node for log in logs for address, node in log.addresses.items()
        }

    def slurm_name(self, node: str | None) -> str | None:
        """Programs print the host's full name, and Slurm mostly knows the short one."""
        if node is None or node in self._job_nodes:
            return node
        short = node.partition(".")[0]
        for name in (short, short.rpartition("-")[0]):  # such as gpu7-ib0, an interface's name
            if name in self._job_nodes:
                return name
        return self._only_node or node

    def complete(self, speaker: Speaker) -> Speaker:
        """With the rank, the node and the device filled in where other lines give them."""
        speaker = self._with_slurm_name(speaker)
        if self._tasks_are_ranks:
            speaker = self._with_task_as_rank(speaker)
        rank = speaker.rank
        if rank is None and speaker.pid and speaker.node:
            rank = self._rank_by_process.get((speaker.node, speaker.pid))
        elif rank is None and speaker.pid:
            rank = self._rank_by_pid.get(speaker.pid)
        if rank is None:
            rank = self._rank_by_local.get((speaker.task, speaker.local_rank))
        node = speaker.node or self._node_by_task.get(speaker.task) or self.node_of(rank)
        device = speaker.device
        if device is None and rank is not None:
            device = self._device_by_rank.get(rank)
        return speaker._replace(rank=rank, node=node, device=device)

    def node_of(self, rank: int | None) -> str | None:
        return self._only_node or self._node_by_rank.get(rank)

    def node_at(self, peer: str) -> str | None:
        """NCCL names a peer by its address or by its host's name."""
        is_address = ":" in peer or peer.replace(".", "").isdecimal()
        return self.slurm_name(self._node_by_address.get(peer)) if is_address else self.slurm_name(peer)

    def _with_slurm_name(self, speaker: Speaker) -> Speaker:
        name = self.slurm_name(speaker.node)
        return speaker if name == speaker.node else speaker._replace(node=name)

    @staticmethod
    def _with_task_as_rank(speaker: Speaker) -> Speaker:
        return speaker._replace(rank=speaker.task) if speaker.rank is None else speaker


def _of_the_whole_job(members: list[Member], ranks: set[int]) -> list[Member]:
    """Only in a communicator of all ranks is NCCL's rank the global one."""
    size = max((member.size for member in members), default=0)
    largest = [member for member in members if member.size == size]
    places = {(member.rank, member.speaker.node, member.speaker.device) for member in largest}
    is_one_of_several = len(places) > len({member.rank for member in largest})
    return [] if is_one_of_several or size <= max(ranks, default=0) else largest


def _tasks_match(speakers: list[Speaker], ranks: set[int]) -> bool:
    """Whether each of Slurm's tasks can be one rank."""
    tasks = {each.task for each in speakers if each.task is not None}
    if any(each.local_rank is not None for each in speakers):
        return False
    both = [each for each in speakers if each.task is not None and each.rank is not None]
    if both:
        return all(each.task == each.rank for each in both)
    return max(ranks, default=0) <= max(tasks, default=0)
