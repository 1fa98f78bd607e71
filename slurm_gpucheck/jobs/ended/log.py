"""What is kept of one file of output."""

from dataclasses import dataclass, field
from typing import NamedTuple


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
    steps: int = 0  # as in Place, at the end of the file
    skipped: list[str] = field(default_factory=list)  # signatures that matched too often to follow
