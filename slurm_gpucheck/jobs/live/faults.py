"""Causes that the samples state outright: a lost node or device, a stopped, stuck or missing rank."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, State
from slurm_gpucheck.jobs.live.roles import Member, Role
from slurm_gpucheck.jobs.live.samples import DeviceEvent
from slurm_gpucheck.jobs.live.scene import Scene, Verdict, named
from slurm_gpucheck.jobs.wording import ranks_in_words
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.system.hostlist import fold

RESTART = "Cancel the job and restart it from its last checkpoint."
_LONGEST_SYNC_SECONDS = 60.0  # for which a checkpoint's fsync may block
_GPU_DRIVER = re.compile(r"^_?nv|^os_|^uvm|^rm_|amdgpu|^kfd|dma_fence")
_FILE_SYSTEM = re.compile(
    r"nfs|rpc_|lustre|ldlm|^cl_|^osc|^ll_|gpfs|cxi|ceph|fuse|request_wait_answer|beegfs|weka|xfs|xlog|ext4|jbd2"
    r"|btrfs|folio|page_bit|page_writeback|io_schedule|^blk|^bio|rq_qos|dirty_pages|percpu_rwsem|d_alloc"
)


def stated_fault(scene: Scene) -> Verdict | None:
    """Hardware comes first: a rank that dies or stalls on a faulty device is not itself the cause."""
    if scene.most_wait or not scene.working:
        for judge in (_silent_nodes, _device_faults, _unreachable_peers, _stopped, _stuck, _missing):
            if verdict := judge(scene):
                return verdict
    return _stopped(scene)


def _restart_without(nodes: list[str | None]) -> str:
    return f"Restart the job from its last checkpoint, with --exclude={fold(node for node in nodes if node)}."


def _silent_nodes(scene: Scene) -> Verdict | None:
    """A node that cannot start our step may still run its ranks, so this needs ranks that wait."""
    if not scene.silent_nodes or not scene.waiting or scene.working or scene.having(Role.AWAY, Role.STOPPED):
        return None
    culprits = tuple(
        Culprit(None, node, None, f"the node does not answer ({said})", suspect_node=True)
        for node, said in scene.silent_nodes.items()
    )
    summary = f"The ranks wait, and {fold(scene.silent_nodes)} does not answer."
    advice = (_restart_without(list(scene.silent_nodes)),)
    return Verdict(State.HUNG, Cause.HOST, Confidence.MEDIUM, summary, culprits, advice)


def _device_faults(scene: Scene) -> Verdict | None:
    found = [(node.node, event) for node in scene.nodes for event in node.events]
    gpus = [(node, event) for node, event in found if event.gpu is not None and not event.is_the_jobs]
    ports = [(node, event) for node, event in found if event.gpu is None]
    for cause, events in ((Cause.GPU, gpus), (Cause.NETWORK, ports), (Cause.APPLICATION, found)):
        if not events:
            continue
        culprits = tuple(_device_culprits(scene, events))
        node, event = events[0]
        summary = f"The job has stopped, and {event.device} of {node} {event.text}."
        if cause is Cause.APPLICATION:
            advice = "The job's own code causes this error: run its kernels under a GPU memory checker."
        else:
            advice = _restart_without([culprit.node for culprit in culprits])
        confidence = Confidence.HIGH if cause is Cause.GPU else Confidence.MEDIUM
        return Verdict(State.HUNG, cause, confidence, summary, culprits, (advice,))
    return None


def _device_culprits(scene: Scene, events: list[tuple[str, DeviceEvent]]) -> Iterator[Culprit]:
    users: dict[tuple[str | None, str | None], list[int]] = defaultdict(list)
    for member in scene.members:
        users[member.node, member.device].append(member.rank)
    first_of_each = {(node, event.device): event for node, event in reversed(events)}
    for (node, device), event in sorted(first_of_each.items()):
        ranks = users[node, device]
        rank = ranks[0] if len(ranks) == 1 else None
        yield Culprit(rank, node, device, f"{device} {event.text}", suspect_node=not event.is_the_jobs)


def _unreachable_peers(scene: Scene) -> Verdict | None:
    """The node that all broken paths share is named. Of a single path, either end may be at fault."""
    owners = {address: node.node for node in scene.nodes for address in node.addresses}
    paths = {
        frozenset((member.node, owners[address]))
        for member in scene.members
        for address in member.sample.unreachable
        if member.node and owners.get(address, member.node) != member.node
    }
    if not paths:
        return None
    ends = Counter(node for path in paths for node in path)
    shared = sorted(node for node, count in ends.items() if count == len(paths))
    summary = f"The ranks wait, and packets between {fold(ends)} are not acknowledged."
    culprits = tuple(
        Culprit(None, node, None, "it is at one end of every path that loses packets", suspect_node=True)
        for node in shared
    )
    advice = (f"Test the paths with `gpucheck scan --nodes={fold(ends)}` once the job has ended.", RESTART)
    confidence = Confidence.HIGH if len(shared) == 1 else Confidence.MEDIUM
    return Verdict(State.HUNG, Cause.NETWORK, confidence, summary, culprits, advice)


def _stopped(scene: Scene) -> Verdict | None:
    stopped = scene.having(Role.STOPPED)
    if len(stopped) == len(scene.members) > 1:
        summary = "Every rank is stopped by a signal, so no single rank is at fault."
        advice = ("Let the job go on with `scancel --signal=CONT JOBID`, or cancel it.",)
        return Verdict(State.HUNG, Cause.APPLICATION, Confidence.HIGH, summary, (), advice)
    if stopped:
        culprits = tuple(member.blamed(member.description) for member in stopped)
        first = stopped[0]
        summary = f"The job cannot go on while a signal or a debugger keeps {named(stopped)} stopped."
        where = f" on {first.node}" if first.node else ""
        advice = (f"Let it go on with `kill -CONT {first.sample.pid}`{where}, and find out what stopped it.",)
        return Verdict(State.HUNG, Cause.APPLICATION, Confidence.HIGH, summary, culprits, advice)
    return None


def _stuck(scene: Scene) -> Verdict | None:
    stuck = scene.having(Role.STUCK)
    if not stuck or scene.having(Role.WRITES, Role.READS):
        return None
    function = one_line(stuck[0].sample.kernel_wait, 60)
    cause = _cause_of_kernel_wait(function)
    may_be_syncing = cause is Cause.STORAGE and not scene.quiet_for(_LONGEST_SYNC_SECONDS)
    if may_be_syncing and scene.quiet_seconds is not None:
        return None
    nodes = {member.node for member in stuck}
    # What several nodes wait for is shared, and so no node's fault.
    on_one_node = len(nodes) == 1 and len(scene.nodes) > 1
    suspect = cause is Cause.GPU or on_one_node
    culprits = tuple(member.blamed(_stuck_text(member), suspect) for member in stuck)
    if len(stuck) == len(scene.members) > 1:
        summary, culprits = f"Every rank is stuck in the kernel ({function}), so none stands out.", ()
    else:
        summary = f"The job waits for {named(stuck)}, stuck in the kernel ({function or 'unknown call'})."
    advice = {
        Cause.GPU: "Look for the GPU driver's errors in that node's kernel log.",
        Cause.STORAGE: "Check the file system and its servers. The job may go on when they answer.",
    }.get(cause, "Look at that node's kernel log and its free memory.")
    confidence = Confidence.LOW if may_be_syncing else Confidence.MEDIUM
    return Verdict(State.HUNG, cause, confidence, summary, culprits, (advice,))


def _cause_of_kernel_wait(function: str) -> Cause:
    if _GPU_DRIVER.search(function):
        return Cause.GPU
    return Cause.STORAGE if _FILE_SYSTEM.search(function) else Cause.HOST


def _stuck_text(member: Member) -> str:
    function = one_line(member.sample.kernel_wait, 60)
    return f"{member.description} ({function})" if function else member.description


def _missing(scene: Scene) -> Verdict | None:
    """Ranks may end one by one, and start so too. It is a fault only if all the others wait."""
    gone = sorted([*scene.missing_ranks(), *(member.rank for member in scene.having(Role.EXITED))])
    sure_waiters = [member for member in scene.waiting if member.role is not Role.SPINS]
    if not gone or scene.unseen_nodes or not scene.waiting or scene.working or scene.is_starting:
        return None
    if not sure_waiters and len(gone) > len(scene.waiting):
        return None
    summary = f"The other ranks wait, and {ranks_in_words(gone)} no longer runs."
    advice = ("Read the end of its output for how it ended.", RESTART)
    # One may have taken the others along, or have given up waiting for a rank that sleeps.
    if len(gone) > 1 or scene.having(Role.AWAY):
        summary = f"The job waits and has lost {ranks_in_words(gone)}. The samples cannot single out a rank."
        return Verdict(State.HUNG, Cause.UNKNOWN, Confidence.MEDIUM, summary, (), advice)
    culprit = Culprit(gone[0], _node_of_missing(scene, gone[0]), None, "its process is gone")
    return Verdict(State.HUNG, Cause.UNKNOWN, Confidence.HIGH, summary, (culprit,), advice)


def _node_of_missing(scene: Scene, rank: int) -> str | None:
    """The node that saw it end; else the one node that has fewer ranks than the others."""
    counts = Counter({node.node: 0 for node in scene.nodes})
    for member in scene.members:
        if member.rank == rank:
            return member.node
        counts[member.node or ""] += 1
    fullest = max(counts.values())
    short = [node for node, count in counts.items() if count < fullest or len(counts) == 1]
    return short[0] if len(short) == 1 else None
