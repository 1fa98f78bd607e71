"""Reading one rank's dump of PyTorch's flight recorder, as a pickle or as JSON."""

import io
import json
import pickle
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from slurm_gpucheck.model.errors import GpucheckError

_KEPT_COLLECTIVES = 6  # of a group's last, to find where ranks began to differ
_MOST_RANKS = 1_000_000
# One member can finish these while another has not begun.
_ROOTED = ("broadcast", "reduce", "gather", "scatter", "coalesced")
_SAME_SIZE_EVERYWHERE = ("all_reduce", "broadcast", "_all_gather_base", "_reduce_scatter_base")


class Position(NamedTuple):
    """Where a rank stands in one process group. Numbers count the group's collectives."""

    finished: int | None  # the last one known to have finished
    waits_in: int | None  # the first unfinished one
    first_joint: int | None  # the first unfinished one that no member can finish alone
    has_started: bool  # on the GPU; recorded only with TORCH_NCCL_ENABLE_TIMING=1
    calls: dict[int, str]  # the last few, such as "all_reduce of [65536]"
    peers: tuple[int, ...]  # of unfinished sends and receives, as ranks within the group


@dataclass
class Dump:
    rank: int
    positions: dict[str, Position] = field(default_factory=dict)  # by the group's name
    members: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of groups no earlier dump gave
    oldest_wait: str = ""  # its oldest unfinished operation, in words; empty if all have finished
    oldest_group: str = ""
    unfinished: int = 0
    last_call: float | None = None  # Unix seconds


class _Entry(NamedTuple):
    operation: str
    sequence: int
    is_finished: bool
    has_started: bool
    peer: int | None
    call: str


class _DataOnly(pickle.Unpickler):
    """A pickle can run code only through a name that it imports, and a true dump imports none."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise GpucheckError("the pickle holds code, which a flight-recorder dump never does")


def read_dump(data: bytes, rank: int, known_groups: set[str]) -> Dump:
    """Adds the dump's groups to `known_groups`. Call it only under limits of memory and time."""
    try:
        content = _DataOnly(io.BytesIO(data)).load() if data.startswith(b"\x80") else json.loads(data)
        if not isinstance(content, dict) or not {"entries", "pg_status", "pg_config"} & content.keys():
            raise GpucheckError("it is not a flight-recorder dump")
        dump = _summary(content, rank)
        for name, group in content.get("pg_config", {}).items():
            if _text(name) not in known_groups:
                dump.members[_text(name)] = _ranks(group["ranks"])
    except (MemoryError, RecursionError):
        raise GpucheckError("it is too large or too deeply nested for a flight-recorder dump") from None
    except GpucheckError:
        raise
    except Exception as error:  # the unpickler raises nearly any type on damaged input
        raise GpucheckError(f"the dump is damaged or cut short ({type(error).__name__})") from None
    known_groups.update(name for name, ranks in dump.members.items() if ranks)
    return dump


def _summary(content: dict[str, Any], rank: int) -> Dump:
    dump = Dump(rank)
    raw_entries = content.get("entries", [])
    groups: dict[str, list[_Entry]] = defaultdict(list)
    finished_later = set()
    for raw in reversed(raw_entries):
        name = _text(raw["process_group"][0] if "process_group" in raw else raw["pg_id"])
        entry = _entry(raw)
        # The parts of a coalesced operation are never marked; what follows them shows that they ended.
        if entry.is_finished:
            finished_later.add(name)
        elif name in finished_later:
            entry = entry._replace(is_finished=True)
        else:
            dump.unfinished += 1
            dump.oldest_group = name
            dump.oldest_wait = _in_words(raw, entry)
        groups[name].append(entry)
    dump.positions = {name: _position(entries[::-1]) for name, entries in groups.items()}
    if raw_entries and raw_entries[-1].get("time_created_ns"):
        dump.last_call = int(raw_entries[-1]["time_created_ns"]) / 1e9
    return dump


def _entry(raw: dict[str, Any]) -> _Entry:
    backend, _, name = _text(raw["profiling_name"]).rpartition(":")
    operation, _, direction = name.partition(" ")
    is_finished = raw["state"] == "completed"
    if backend == "gloo":  # it has no GPU events, so its state never changes
        is_finished = bool(raw.get("retired"))
    peer = None
    if raw.get("is_p2p") or operation in ("send", "recv"):
        found = re.search(r"(?:->|<-)(\d{1,7})", direction)
        peer = int(found[1]) if found else -1
    call = operation
    if operation in _SAME_SIZE_EVERYWHERE and raw.get("input_sizes"):
        call += f" of {[int(size) for size in raw['input_sizes'][0][:8]]}"
    sequence = int(raw.get("collective_seq_id", raw.get("seq_id", 0)))
    return _Entry(operation, sequence, is_finished, raw["state"] == "started", peer, call)


def _position(entries: list[_Entry]) -> Position:
    collectives = [entry for entry in entries if entry.peer is None]
    done = [entry for entry in collectives if entry.is_finished]
    waiting = [entry for entry in collectives if not entry.is_finished]
    finished = done[-1].sequence if done else None
    if waiting:
        finished = waiting[0].sequence - 1
    peers = {entry.peer for entry in entries if entry.peer is not None and not entry.is_finished}
    return Position(
        finished=finished,
        waits_in=waiting[0].sequence if waiting else None,
        first_joint=next((entry.sequence for entry in waiting if entry.operation not in _ROOTED), None),
        has_started=bool(waiting) and waiting[0].has_started,
        calls={entry.sequence: entry.call for entry in [*done[-_KEPT_COLLECTIVES:], *waiting[:1]]},
        peers=tuple(sorted(peer for peer in peers if peer >= 0)),
    )


def _in_words(raw: dict[str, Any], entry: _Entry) -> str:
    words = entry.operation if entry.peer is not None else f"{entry.operation} #{entry.sequence}"
    for frame in raw.get("frames", [])[:50]:
        path = _text(frame["filename"], 4096)
        if "/torch/" not in path:
            return f"{words} ({path.rpartition('/')[2][:80]}:{int(frame['line'])})"
    return words


def _ranks(listed: Any) -> tuple[int, ...]:
    """PyTorch writes the list as a string. An empty one stands for all ranks."""
    if isinstance(listed, str):
        listed = json.loads(listed or "[]")
    ranks = tuple(int(rank) for rank in listed[:_MOST_RANKS])
    if not all(0 <= rank < _MOST_RANKS for rank in ranks):
        raise ValueError("a rank is out of range")
    return ranks


def _text(value: object, limit: int = 100) -> str:
    if not isinstance(value, (str, int)):
        raise TypeError("text was expected")
    return str(value)[:limit].encode(errors="replace").decode()
