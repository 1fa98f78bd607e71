"""Flight-recorder dumps of all ranks, joined: who waits, and for whom."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, Diagnosis, RankFigures, RankGroup, State
from slurm_gpucheck.jobs.ended.dump_reader import Dump, Position
from slurm_gpucheck.jobs.wording import are_few, ranks_in_words

_NOT_SEEN = Position(None, None, None, False, {}, ())


class Dumps:
    def __init__(self, dumps: Sequence[Dump]) -> None:
        self.members: dict[str, tuple[int, ...]] = {}
        for dump in dumps:
            self.members |= {name: ranks for name, ranks in dump.members.items() if ranks}
        self.by_rank, self.stale = _of_the_last_run(dumps)
        self.groups: dict[str, dict[int, Position]] = defaultdict(dict)
        for rank, dump in self.by_rank.items():
            for name, position in dump.positions.items():
                self.groups[name][rank] = position
        self.all_ranks = {*self.by_rank, *(rank for ranks in self.members.values() for rank in ranks)}
        self.missing = self.all_ranks - self.by_rank.keys()
        self.waiting = {rank for rank, dump in self.by_rank.items() if dump.unfinished}

    def members_of(self, group: str) -> Sequence[int]:
        if group in self.members:
            return self.members[group]
        return sorted(self.all_ranks if group == "0" else self.groups[group])

    def awaited(self) -> Iterator[tuple[int, str]]:
        """Each rank that has not joined an operation in which another waits, with that operation."""
        for name, positions in self.groups.items():
            members = self.members_of(name)
            first = min((p.waits_in for p in positions.values() if p.waits_in is not None), default=None)
            if first is not None:
                call = next(p.calls[first] for p in positions.values() if p.waits_in == first)
                latest = max(p.waits_in or 0 for p in positions.values())
                for rank in members:
                    position = positions.get(rank, _NOT_SEEN)
                    if position.waits_in is None and (position.finished or 0) < latest:
                        yield rank, f"collective #{first} of group {name} ({call})"
            for rank, position in positions.items():
                for peer in position.peers:
                    if peer < len(members):
                        yield members[peer], f"a transfer with rank {rank}"


def _of_the_last_run(dumps: Sequence[Dump]) -> tuple[dict[int, Dump], list[int]]:
    """A rank that wrote no dump leaves an earlier run's in place. Also returns those ranks."""
    times = sorted(dump.last_call for dump in dumps if dump.last_call is not None)
    oldest_allowed = times[len(times) // 2] - 6 * 3600 if times else 0.0
    by_rank, stale = {}, []
    for dump in sorted(dumps, key=lambda dump: dump.last_call or 0.0):
        if dump.last_call is not None and dump.last_call < oldest_allowed:
            stale.append(dump.rank)
        else:
            by_rank[dump.rank] = dump
    return by_rank, sorted(set(stale) - by_rank.keys())


def judge_dumps(dumps: Dumps, excused: Collection[int] = ()) -> Diagnosis | None:
    """None if no rank waits. The lack of a dump says nothing against the `excused` ranks."""
    if not dumps.waiting:
        return None
    mismatch = _first_mismatch(dumps)
    if mismatch is not None:
        advice = "Make every rank call the same collectives, in the same order and with the same shapes."
        summary, evidence = mismatch
        return _diagnosis(dumps, Cause.APPLICATION, Confidence.HIGH, summary, evidence, advice)

    awaited = dict(reversed(list(dumps.awaited())))
    idle = {
        rank: f"it has nothing under way, while its peers wait for it in {operation}"
        for rank, operation in awaited.items()
        if rank in dumps.by_rank and rank not in dumps.waiting
    }
    if 2 * len(idle) > len(dumps.all_ranks):
        summary = (
            f"Only {ranks_in_words(dumps.waiting)} called an operation that the others never joined, "
            "so the dumps do not single out a rank that stopped."
        )
        advice = "Look for a collective that only some ranks call."
        return _diagnosis(dumps, Cause.APPLICATION, Confidence.LOW, summary, {}, advice)
    behind = dict(_behind(dumps))
    if behind:
        summary = f"The job stopped at {ranks_in_words([*behind, *idle])}, which fell behind the others."
        advice = "Look for a GPU error in that rank's output, and in its node's kernel log at that time."
        return _diagnosis(dumps, Cause.UNKNOWN, Confidence.MEDIUM, summary, behind | idle, advice)
    if idle:
        summary = f"The job stopped at {ranks_in_words(idle)}, which never called what the others wait in."
        advice = "Find out what it was doing, such as loading data or taking a branch of its own."
        return _diagnosis(dumps, Cause.APPLICATION, Confidence.HIGH, summary, idle, advice)
    gone = {
        rank: f"it wrote no dump, while its peers wait for it in {awaited[rank]}"
        for rank in dumps.missing - set(excused)
        if rank in awaited
    }
    if gone and are_few(len(dumps.missing - set(excused)), len(dumps.all_ranks)):
        summary = f"The job stopped at {ranks_in_words(gone)}, which left no dump."
        advice = "A killed or stopped rank writes no dump. But first look for one on its own node."
        return _diagnosis(dumps, Cause.UNKNOWN, Confidence.MEDIUM, summary, gone, advice)
    if dumps.missing:
        summary = "Ranks wait in collectives, but too many dumps are missing to single out a rank."
        advice = "Collect the dumps of all ranks; each node may have written its own to a local folder."
    else:
        summary = "Every rank waits for the GPU or the network, so the dumps cannot single out a rank."
        advice = "Rerun with TORCH_NCCL_ENABLE_TIMING=1, which shows whose GPU never began the collective."
    return _diagnosis(dumps, Cause.UNKNOWN, Confidence.LOW, summary, {}, advice)


def _first_mismatch(dumps: Dumps) -> tuple[str, dict[int, str]] | None:
    """The first collective of a group that its members called differently, and those who differ."""
    for name, positions in dumps.groups.items():
        if all(position.waits_in is None for position in positions.values()):
            continue
        calls: dict[int, dict[int, str]] = defaultdict(dict)
        for rank, position in positions.items():
            for number, call in position.calls.items():
                calls[number][rank] = call
        for number in sorted(calls):
            (usual, count), *others = Counter(calls[number].values()).most_common()
            if not others:
                continue
            summary = f"Ranks called different collectives as #{number} of group {name}"
            if count == others[0][1]:
                return f"{summary}: {usual} and {others[0][0]}. The dumps cannot say which is meant.", {}
            odd = {
                rank: f"it called {call} as #{number}, where its peers called {usual}"
                for rank, call in calls[number].items()
                if call != usual
            }
            return f"{summary}, and the odd one out is {ranks_in_words(odd)}.", odd
    return None


def _behind(dumps: Dumps) -> Iterator[tuple[int, str]]:
    """Ranks whose GPU has not done what a peer's has. A rank that only waits holds up its peers too."""
    for name, positions in dumps.groups.items():
        furthest = max(position.finished or 0 for position in positions.values())
        late = {
            rank: f"its GPU has not finished #{p.first_joint} of group {name}, which a peer's has"
            for rank, p in positions.items()
            if p.first_joint is not None and p.first_joint <= furthest
        }
        if not late and any(position.has_started for position in positions.values()):
            late = {
                rank: f"its GPU never began collective #{p.waits_in} of group {name}, which its peers began"
                for rank, p in positions.items()
                if p.waits_in is not None and not p.has_started and dumps.by_rank[rank].oldest_group == name
            }
        if 2 * len(late) <= len(dumps.members_of(name)):
            yield from late.items()


def _diagnosis(
    dumps: Dumps, cause: Cause, confidence: Confidence, summary: str, evidence: Mapping[int, str], advice: str
) -> Diagnosis:
    culprits = tuple(Culprit(r, None, None, evidence[r], cause is Cause.UNKNOWN) for r in sorted(evidence))
    return Diagnosis(
        State.HUNG,
        cause,
        confidence,
        summary,
        culprits,
        (advice,),
        groups=_groups(dumps),
        ranks=_figures(dumps),
    )


def _groups(dumps: Dumps) -> tuple[RankGroup, ...]:
    alike = defaultdict(list)
    for rank in sorted(dumps.all_ranks):
        if rank in dumps.missing:
            alike["left no dump"].append(rank)
        elif rank in dumps.waiting:
            alike[f"waiting in {dumps.by_rank[rank].oldest_wait}"].append(rank)
        else:
            alike["no operation under way"].append(rank)
    groups = (RankGroup(tuple(ranks), description) for description, ranks in alike.items())
    return tuple(sorted(groups, key=lambda group: -len(group.ranks)))


def _figures(dumps: Dumps) -> tuple[RankFigures, ...]:
    latest = max((dump.last_call or 0.0 for dump in dumps.by_rank.values()), default=0.0)
    cells = []
    for rank in sorted(dumps.all_ranks):
        figures: dict[str, float] = {}
        if dump := dumps.by_rank.get(rank):
            figures["Unfinished operations"] = dump.unfinished
            if dump.last_call is not None:
                figures["Last call, before the job's last (ms)"] = round(1000 * (latest - dump.last_call), 1)
        cells.append(RankFigures(rank, figures=figures))
    return tuple(cells)
