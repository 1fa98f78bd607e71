"""A job in which most ranks stand waiting: whom do they wait for, and is that a hang?"""

from collections import Counter
from collections.abc import Sequence

from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, State
from slurm_gpucheck.jobs.live.faults import RESTART
from slurm_gpucheck.jobs.live.pauses import harmless_pause
from slurm_gpucheck.jobs.live.roles import GpuState, Member, Role
from slurm_gpucheck.jobs.live.samples import Doing
from slurm_gpucheck.jobs.live.scene import Scene, Verdict, named, named_which

_SURE_SECONDS = 60.0  # of silent output, after which one long step is no longer the likelier reading
_LONGEST_COMPUTATION = 1800.0


def stall(scene: Scene) -> Verdict | None:
    """None if the job is not stalled after all."""
    for judge in (harmless_pause, _endless_loop):
        if verdict := judge(scene):
            return verdict
    if scene.working:
        return None
    odd = _away(scene) or _outside_the_collective(scene) or _in_another_collective(scene)
    if scene.output_grew and any(member.woke for member in odd):
        return None  # it only lags
    if odd:
        return _held_up_by(scene, odd)
    return _named_by_ras(scene) or _no_rank_stands_out(scene)


def _endless_loop(scene: Scene) -> Verdict | None:
    """A few seconds cannot tell a long computation from an endless one, so only long silence does."""
    loopers = scene.having(Role.COMPUTES)
    if not loopers or len(loopers) < len(scene.working) or not scene.quiet_for(_LONGEST_COMPUTATION):
        return None
    if all(member.role is Role.SPINS for member in scene.waiting):
        return None
    culprits = tuple(member.blamed(member.description) for member in loopers)
    summary = f"The job has long been silent. The others wait for {named_which(loopers)} keeps computing."
    return Verdict(
        State.HUNG, Cause.APPLICATION, Confidence.LOW, summary, culprits, (_read_the_line(loopers),)
    )


def _away(scene: Scene) -> list[Member]:
    """Ranks that sleep on something that no peer can end, or whose own helper is stopped."""
    with_stopped_helper = [member for member in scene.waiting if member.sample.stopped_helper]
    away = scene.having(Role.AWAY) or with_stopped_helper
    linked = any(
        m.sample.connections != 0 or m.sample.is_mpi or m.role is not Role.BLOCKED for m in scene.waiting
    )
    return away if linked and 2 * len(away) <= len(scene.members) else []


def _is_in_collective(member: Member) -> bool:
    return member.role is Role.AWAITS_GPU or member.in_collective


def _outside_the_collective(scene: Scene) -> list[Member]:
    """Ranks that are blocked in their own code, while most others are known to wait for peers."""
    inside = [member for member in scene.waiting if _is_in_collective(member)]
    if 2 * len(inside) >= len(scene.waiting):
        places = {member.stack for member in inside if member.stack}
        return [m for m in scene.waiting if not _is_in_collective(m) and _is_elsewhere(m, places)]
    on_their_own = [member for member in scene.waiting if member.reading.waits_locally]
    if 0 < 2 * len(on_their_own) <= len(scene.waiting):
        return on_their_own
    # With plain sockets, the ranks that wait for peers are in the network's calls. A lock is the rank's own.
    locked = [member for member in scene.waiting if member.doing is Doing.LOCK]
    on_network = sum(member.doing in (Doing.SOCKET, Doing.POLL) for member in scene.waiting)
    return locked if len(locked) <= on_network and all(m.sample.connections for m in scene.waiting) else []


def _is_elsewhere(member: Member, places: set[tuple[str, ...]]) -> bool:
    if member.stack in places:
        return False
    return member.role is not Role.SPINS or member.gpu_state is GpuState.IDLE


def _in_another_collective(scene: Scene) -> list[Member]:
    """A few ranks in one collective and all others in a second. With more places, it may be a pipeline."""
    if not all(member.in_collective for member in scene.waiting):
        return []
    places = Counter(member.stack for member in scene.waiting)
    if len(places) != 2:
        return []
    rare, count = places.most_common()[1]
    if 4 * count > len(scene.waiting) or any("send" in stack[0] or "recv" in stack[0] for stack in places):
        return []
    return [member for member in scene.waiting if member.stack == rare]


def _held_up_by(scene: Scene, odd: Sequence[Member]) -> Verdict:
    culprits = tuple(member.blamed(_standing(member)) for member in odd)
    confirmed = {member.rank for member in _ras_culprits(scene)} == {member.rank for member in odd}
    if any(member.in_collective for member in odd):
        confidence = Confidence.LOW
    elif confirmed or scene.quiet_for(_SURE_SECONDS):
        confidence = Confidence.HIGH
    else:
        confidence = Confidence.MEDIUM
    summary = f"The other ranks wait for {named_which(odd)} did nothing for {scene.seconds:.0f} s."
    if len(odd) == 1:
        summary = f"The other ranks wait for {named_which(odd)} {odd[0].description}."
    advice = (*_patience(scene), _read_the_line(odd), RESTART)
    return Verdict(State.HUNG, Cause.APPLICATION, confidence, summary, culprits, advice)


def _patience(scene: Scene) -> tuple[str, ...]:
    if scene.quiet_for(_SURE_SECONDS):
        return ()
    return (f"If one step of the job can take more than {scene.seconds:.0f} s, look again in a minute.",)


def _standing(member: Member) -> str:
    if helper := member.sample.stopped_helper:
        return f"{member.description}; its child {helper} is stopped"
    return member.description


def _read_the_line(members: Sequence[Member]) -> str:
    first = members[0]
    if first.reading.place:
        return f"Find out why rank {first.rank} does not get past {first.reading.place}."
    where = f" on {first.node}" if first.node else ""
    return f"See where it stands with `gdb -p {first.sample.pid}`{where}."


def _ras_culprits(scene: Scene) -> list[Member]:
    """RAS names a process by its pid and an address. A pid that two ranks may answer to names neither."""
    if scene.ras is None:
        return []
    nodes = {address: node.node for node in scene.nodes for address in node.addresses}
    found = []
    for process in scene.ras.culprits:
        matches = [member for member in scene.members if member.sample.pid == process.pid]
        if len(matches) > 1:
            matches = [member for member in matches if member.node == nodes.get(process.address)]
        if len(matches) == 1:
            found.append(matches[0])
    return found


def _named_by_ras(scene: Scene) -> Verdict | None:
    members = _ras_culprits(scene)
    if not members or scene.ras is None:
        return None
    culprits = tuple(member.blamed(f"{scene.ras.finding}; it {member.description}") for member in members)
    summary = f"The ranks wait, and NCCL says that they wait for {named(members)}."
    return Verdict(State.HUNG, Cause.UNKNOWN, Confidence.MEDIUM, summary, culprits, (RESTART,))


def _no_rank_stands_out(scene: Scene) -> Verdict | None:
    if scene.output_grew or scene.moves_rdma or scene.unseen_nodes:  # an unseen rank may write a checkpoint
        return None
    on_gpus = bool(scene.having(Role.AWAITS_GPU))
    connected = [m for m in scene.waiting if m.role is not Role.SPINS and m.sample.connections != 0]
    if not on_gpus and len(connected) < 2:
        return None
    if silent := [node.node for node in scene.nodes if node.driver_is_silent]:
        culprits = tuple(Culprit(None, node, None, "its GPU driver does not answer", True) for node in silent)
        summary = "Every rank waits, and a GPU driver does not answer."
        return Verdict(State.HUNG, Cause.GPU, Confidence.MEDIUM, summary, culprits, (RESTART,))
    if on_gpus:
        summary = (
            "Every rank waits for its GPU, and the GPUs only spin. The evidence cannot single out a rank: "
            "a kernel that never ends and a stalled transfer look alike."
        )
        advice = "With TORCH_NCCL_ENABLE_TIMING=1, the flight recorder shows which rank never began."
    else:
        summary = "Every rank waits, and nothing passes between them. The evidence cannot single out a rank."
        advice = "Compare the lines that the ranks stand on: they may wait for each other."
    # An idle server waits in polls too.
    sure = on_gpus or bool(scene.having(Role.AWAITS_PEERS))
    confidence = Confidence.MEDIUM if sure else Confidence.LOW
    return Verdict(State.HUNG, Cause.UNKNOWN, confidence, summary, (), (*_patience(scene), advice, RESTART))
