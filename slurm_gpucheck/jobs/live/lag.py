"""A job that moves: does one rank hold the others back?

Ranks that meet at every step run at the pace of the last, so the rank that lags is the one that waits least.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import median, median_high
from typing import NamedTuple

from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, State
from slurm_gpucheck.jobs.live import frames
from slurm_gpucheck.jobs.live.roles import GpuState, Member, Role
from slurm_gpucheck.jobs.live.samples import Doing
from slurm_gpucheck.jobs.live.scene import Scene, Verdict, named, named_which
from slurm_gpucheck.system.hostlist import fold

_LEAST_GAP = 0.3  # of the time, by which a lagging rank waits less than its peers
_LEAST_GAP_WHEN_STARVED = 0.6  # on crowded CPUs, ranks differ by chance
_STARVED_SHARE = 0.15
_FED_SM_PERCENT = 55.0  # a GPU above this is kept busy, whatever its rank's CPU does
_SLOWER_CLOCK = 0.9
_EVEN_WORK = "Check that the ranks have equal work. If they do, have that node tested."
_PEER_WAITS = (Doing.SOCKET, Doing.POLL, Doing.LOCK)
_OWN_WAITS = (Doing.TIMER, Doing.PIPE, Doing.CHILD, Doing.ASLEEP)


class Lag(NamedTuple):
    members: list[Member]
    gap: float  # the share of the time that the others lose


def lag(scene: Scene) -> Verdict | None:
    if verdict := _throttled(scene):
        return verdict
    members = [member for member in scene.members if member.role is not Role.EXITED]
    if len(members) < 2:
        return None
    found = _lagging(members)
    return _explained(scene, found) if found else _busiest_gpus(members)


def _throttled(scene: Scene) -> Verdict | None:
    clocks = [m.gpu.clock_mhz for m in scene.members if m.gpu and m.gpu.clock_mhz and not m.gpu.throttled]
    usual = median(clocks) if clocks else None
    culprits = {}
    for member in scene.members:
        gpu = member.gpu
        if gpu is None or not gpu.throttled:
            continue
        evidence = f"{member.device} is held back by {gpu.throttled}"
        if usual and gpu.clock_mhz and gpu.clock_mhz <= _SLOWER_CLOCK * usual:
            evidence += f": {gpu.clock_mhz:,.0f} MHz against {usual:,.0f}"
        elif gpu.throttled.startswith("software"):  # it trims the clock a little on any hot day
            continue
        culprits[member.rank] = member.blamed(evidence, suspect_node=True)
    if not culprits:
        return None
    slowed = [member for member in scene.members if member.rank in culprits]
    summary = f"The job runs, but at the pace of {named(slowed)}, whose GPU is throttled."
    advice = (f"Check the cooling and the power supply of {fold(m.node for m in slowed if m.node)}.",)
    return Verdict(State.SLOW, Cause.GPU, Confidence.HIGH, summary, tuple(culprits.values()), advice)


def _lagging(members: Sequence[Member]) -> Lag | None:
    if not _peers_spin(members):
        if 2 * sum(map(_talks, members)) < len(members):
            return None  # tasks that never talk hold nobody back
        return _outliers(members, lambda member: member.share_waiting(*_PEER_WAITS))
    sm_figures = [m.gpu.sm_percent for m in members if m.gpu and m.gpu.sm_percent is not None]
    if sm_figures and median(sm_figures) >= _FED_SM_PERCENT:
        return None
    by_thread = _outliers(members, lambda member: member.share_waiting(Doing.RUNNING, *_PEER_WAITS))
    return by_thread or _by_stack(members) or _by_idle_gpu(members)


def _talks(member: Member) -> bool:
    return member.sample.connections != 0 or member.sample.is_mpi or member.share(Doing.SOCKET) > 0


def _peers_spin(members: Sequence[Member]) -> bool:
    """CUDA and MPI wait by spinning, so a rank that waits for them looks as if it ran."""

    def spins(member: Member) -> bool:
        gpu_is_busy = member.gpu is not None and (member.gpu.busy_percent or 0) >= 80
        return gpu_is_busy or (member.waits_by_spinning and member.share(Doing.RUNNING) >= 0.7)

    return 2 * sum(map(spins, members)) >= len(members)


def _by_stack(members: Sequence[Member]) -> Lag | None:
    """By the time spent on the line where most ranks spend most."""
    if not all(member.stack for member in members):
        return None
    usual = Counter(member.stack for member in members).most_common(1)[0][0]
    return _outliers(members, lambda member: _share_at(member, usual))


def _by_idle_gpu(members: Sequence[Member]) -> Lag | None:
    """The GPU of a rank that is late runs no kernel, while those of its peers spin in the collective."""
    busy = {m.rank: m.gpu.busy_percent for m in members if m.gpu and m.gpu.busy_percent is not None}
    if len(busy) < len(members) or any(member.shares_gpu for member in members):
        return None
    return _outliers(members, lambda member: busy[member.rank] / 100)


def _share_at(member: Member, place: frames.Frames) -> float:
    return sum(stack.share for stack in member.sample.stacks if stack.frames == place)


def _outliers(members: Sequence[Member], waiting_share: Callable[[Member], float]) -> Lag | None:
    """The few ranks that wait far less than all the others."""
    shares = [waiting_share(member) for member in members]
    usual = median_high(shares)
    limit = min(usual - _LEAST_GAP, usual / 2)
    late = [member for member, share in zip(members, shares, strict=True) if share <= limit]
    if not late:
        return None
    highest_late = max(share for share in shares if share <= limit)
    lowest_other = min(share for share in shares if share > limit)
    on_one_node = len({member.node for member in late}) == 1
    few = 3 * len(late) <= len(members) or (on_one_node and 2 * len(late) <= len(members))
    if not few or lowest_other - highest_late < _LEAST_GAP / 2:
        return None
    return Lag(late, usual - highest_late)


def _explained(scene: Scene, found: Lag) -> Verdict | None:
    late, first = found.members, found.members[0]
    ranks = {member.rank for member in late}
    peer = next(member for member in scene.members if member.rank not in ranks)
    place = _extra_place(first, peer)
    if pause := _harmless(first, peer, frames.read(place)):
        summary = f"The job is not hung: the others wait for {named_which(late)} {pause}."
        return Verdict(State.HEALTHY, Cause.NONE, Confidence.MEDIUM, summary)
    starved = first.sample.queued_share >= _STARVED_SHARE
    if starved and first.doing is Doing.RUNNING and found.gap < _LEAST_GAP_WHEN_STARVED:
        return None
    cause, doing, advice = _cause(first, peer, place)
    culprits = tuple(_blamed(member, peer, found.gap) for member in late)
    summary = f"The others lose {found.gap:.0%} of their time waiting for {named_which(late)} {doing}."
    # One rank of two may be a server, and one that only computes may prepare something once.
    is_doubtful = len(scene.members) == 2 or first.role is Role.COMPUTES
    confidence = Confidence.LOW if is_doubtful else Confidence.MEDIUM
    if not first.woke and not scene.output_grew:
        summary = f"The other ranks wait for {named_which(late)} {first.description}."
        return Verdict(State.HUNG, cause, Confidence.LOW, summary, culprits, (advice,))
    return Verdict(State.SLOW, cause, confidence, summary, culprits, (advice,))


def _extra_place(member: Member, peer: Member) -> frames.Frames:
    """Where it spends more time than its peer does."""
    extra = {stack.frames: stack.share - _share_at(peer, stack.frames) for stack in member.sample.stacks}
    place = max(extra, key=extra.__getitem__, default=())
    return place if extra.get(place, 0) > 0 else ()


def _harmless(member: Member, peer: Member, reading: frames.Reading) -> str:
    writes_alone = member.role is Role.WRITES and member.sample.write_rate > 10 * peer.sample.write_rate
    if writes_alone or (reading.saves and member.woke):
        return "writes files, as in a checkpoint"
    if reading.compiles:
        return "compiles"
    return "is still starting" if reading.starts or reading.imports else ""


def _cause(member: Member, peer: Member, place: frames.Frames) -> tuple[Cause, str, str]:
    """The cause, what the rank does meanwhile, and what to do about it."""
    own_waits = member.share(*_OWN_WAITS) - peer.share(*_OWN_WAITS)
    if member.share(Doing.UNINTERRUPTIBLE) >= _LEAST_GAP:
        return Cause.STORAGE, "waits for a file system", "Check the file system that it reads, from its node."
    if member.share(Doing.STOPPED) >= _LEAST_GAP:
        return Cause.APPLICATION, "is often stopped", "Find the profiler or the script that stops it."
    if frames.read(place).loads_data:
        return (
            Cause.APPLICATION,
            "waits for data",
            "Look at that rank's data loader and at the files that it reads.",
        )
    if own_waits >= _LEAST_GAP / 2 or frames.read(place).waits_locally:
        return Cause.APPLICATION, "sleeps", "Find out what that rank waits for."
    if place and _share_at(peer, place) == 0 and member.role is not Role.READS:
        return Cause.APPLICATION, "runs extra code", "Spread that work evenly over the ranks."
    if member.sample.queued_share >= _LEAST_GAP and peer.sample.queued_share < _STARVED_SHARE / 5:
        return Cause.HOST, "waits for a CPU", "Check its CPU binding, and what else runs on its cores."
    return Cause.UNKNOWN, "takes longer over its work", _EVEN_WORK


def _blamed(member: Member, peer: Member, gap: float) -> Culprit:
    place = _extra_place(member, peer)
    cause, doing, _ = _cause(member, peer, place)
    where = f" at {frames.read(place).place}" if place else ""
    # A rank that computed throughout never met its peers, so nothing shows that its node is slower.
    suspect = cause is not Cause.APPLICATION and member.role is not Role.COMPUTES
    return member.blamed(f"{doing}{where}, while the others wait {gap:.0%} of the time", suspect)


def _busiest_gpus(members: Sequence[Member]) -> Verdict | None:
    """A slow GPU computes all the time, while its peers' SMs idle in collectives."""
    own = [m for m in members if m.gpu_state is GpuState.WORKS and not m.shares_gpu]
    figures = {m.rank: m.gpu.sm_percent for m in own if m.gpu and m.gpu.sm_percent is not None}
    if len(figures) < max(4, len(members)):
        return None
    found = _outliers(members, lambda member: 1 - figures[member.rank] / 100)
    if found is None:
        return None
    usual = median(figures.values())
    culprits = tuple(
        m.blamed(f"its SMs are {figures[m.rank]:.0f}% busy, and the others' {usual:.0f}%", suspect_node=True)
        for m in found.members
    )
    summary = f"The other GPUs wait for {named_which(found.members)} has more work or a slower GPU."
    return Verdict(State.SLOW, Cause.UNKNOWN, Confidence.LOW, summary, culprits, (_EVEN_WORK,))
