"""What is kept of one file of output."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

_ITEMS_IN_A_PART = 1000


class Speaker(NamedTuple):
    """The process that a line is about, as far as the line says."""

    rank: int | None = None  # global
    node: str | None = None
    task: int | None = None  # Slurm's, which may be a launcher of several ranks
    local_rank: int | None = None
    pid: int | None = None
    device: str | None = None


class Place(NamedTuple):
    """Where a line stands. Places of one file compare in the order of the lines."""

    file: int
    offset: int
    steps: int  # a count of training steps before it, which grows by a few at most between two lines


class Hit(NamedTuple):
    """A line that matches a signature."""

    signature: str
    speaker: Speaker
    place: Place
    text: str
    fields: dict[str, str]
    in_traceback: bool = False
    is_chained: bool = False  # raised while another exception was being handled


class Exit(NamedTuple):
    """A launcher's report that a process ended badly."""

    speaker: Speaker
    code: int  # negative for a signal
    place: Place
    text: str
    is_first: bool = False  # the launcher calls it the first failure that it saw
    time: float | None = None


class Member(NamedTuple):
    """A process's rank in the largest NCCL communicator that it reported."""

    speaker: Speaker
    rank: int
    size: int


@dataclass
class Log:
    hits: list[Hit] = field(default_factory=list)
    exits: list[Exit] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)
    ranks_seen: list[int] = field(default_factory=list)
    addresses: dict[str, str] = field(default_factory=dict)  # IP address -> node
    terminated_pids: list[int] = field(default_factory=list)  # which a launcher itself ended
    world_size: int = 0
    has_launcher: bool = False  # such as torchrun, so that Slurm's tasks are not the ranks
    size: int = 0  # bytes
    steps: int = 0  # as in Place, at the end of the file
    skipped: list[str] = field(default_factory=list)  # signatures that matched too often to follow

    def of_the_last_run(self) -> "Log":
        """A requeued job may append to its output. Slurm prints a line where it ends a run."""
        ends = [hit.place for hit in self.hits if "restart" in hit.fields]
        if not ends:
            return self
        end = max(ends)
        hits = [hit for hit in self.hits if hit.place > end]
        return replace(self, hits=hits, exits=[each for each in self.exits if each.place > end])

    def parts(self) -> Iterator[tuple[str, Any]]:
        """As plain values for the process that asked, a few at a time so that no copy is held whole."""
        for name, value in vars(self).items():
            if name not in ("hits", "exits", "members"):
                yield name, value
                continue
            for first in range(0, len(value), _ITEMS_IN_A_PART):
                yield name, [_plain(item) for item in value[first : first + _ITEMS_IN_A_PART]]

    def add_part(self, name: str, value: Any) -> int:
        """Takes one of `parts`, and returns how many lines or processes it held."""
        if name == "hits":
            self.hits += [Hit(kind, Speaker(*who), Place(*at), *rest) for kind, who, at, *rest in value]
        elif name == "exits":
            self.exits += [Exit(Speaker(*who), code, Place(*at), *rest) for who, code, at, *rest in value]
        elif name == "members":
            self.members += [Member(Speaker(*who), *rest) for who, *rest in value]
        else:
            setattr(self, name, value)
            return 0
        return len(value)


def _plain(item: tuple[object, ...]) -> list[object]:
    return [tuple(value) if isinstance(value, tuple) else value for value in item]
