"""Folding a reading into the node's state, and what the state knows back into the reading."""

from slurm_gpucheck.model.results import GpuIdentity
from slurm_gpucheck.model.snapshot import Job, KernelEvent, KernelLog, Rise, Snapshot
from slurm_gpucheck.node.state import JobRecord, NodeState
from slurm_gpucheck.probes import kmsg, processes

KEPT_SECONDS = 86_400.0  # the longest window that a check can use
_KEPT_RISES = 64
_KEPT_JOBS = 256
# These start at zero with the boot, and one is too many: they are never forgotten, only forgiven.
_LATCHED = ("/aer_fatal", "/ue_count")


def counters_of(node: Snapshot) -> dict[str, int]:
    found: dict[str, int | None] = dict(node.host.edac)
    for gpu in node.gpus:
        own = {f"nvlink_{kind}": count for kind, count in gpu.nvlink_errors.items()}
        readings = own | {"ecc_corrected": gpu.ecc_corrected, "pcie_replays": gpu.pcie_replays}
        found |= {f"{gpu.address}/{name}": count for name, count in readings.items()}
    for device in node.pci:
        found |= {f"{device.address}/aer_{severity}": count for severity, count in device.aer.items()}
    for port in node.network.ports:
        found |= {f"{port.name}/{name}": count for name, count in port.counters.items()}
    for interface in node.network.interfaces:
        found[f"{interface.name}/carrier_changes"] = interface.carrier_changes
    return {key: count for key, count in found.items() if count is not None}


def track_counters(state: NodeState, node: Snapshot, grace: float, overlapped: bool) -> dict[str, int]:
    """Records and returns the rises since the last reading. A fall is a reset, and no rise.

    `overlapped`: another check saved while this one read, so a lower figure may just be an older one.
    """
    risen = {}
    for key, count in counters_of(node).items():
        latched = key.endswith(_LATCHED)
        unseen = (0, 0.0) if latched and not state.repaired else (count, node.uptime)
        before, then = state.counters.get(key, unseen)
        if count > before and (latched or then >= grace):  # links flap while they train
            risen[key] = count - before
            rise = Rise(min(then, node.uptime), node.uptime, risen[key])
            state.rises[key] = _thinned([*state.rises.get(key, ()), rise])
        if count >= before or not overlapped:
            state.counters[key] = (count, node.uptime)
    state.rises = {
        key: rises
        for key, rises in state.rises.items()
        if key.endswith(_LATCHED) or any(rise.end > node.uptime - KEPT_SECONDS for rise in rises)
    }
    return risen


def _thinned(rises: list[Rise]) -> list[Rise]:
    """Past the limit, the two neighbours that are closest in time become one."""
    if len(rises) <= _KEPT_RISES:
        return rises
    at = min(range(len(rises) - 1), key=lambda i: rises[i + 1].end - rises[i].start)
    joined = Rise(rises[at].start, rises[at + 1].end, rises[at].amount + rises[at + 1].amount)
    return [*rises[:at], joined, *rises[at + 2 :]]


def track_kernel_log(state: NodeState, node: Snapshot, job: Job | None) -> KernelLog:
    """Latches the new events, each with the job that had its GPU. Call it before `track_job`."""
    if state.forgiven_to > (state.cursor or -1):
        state.cursor = state.forgiven_to
    log, state.cursor = kmsg.read(state.cursor)
    running = {job_id: record.gpus for job_id, record in state.jobs.items() if not record.ended}
    if job and node.phase == "epilog":
        running[job.id] = job.gpus
    events: dict[tuple[object, ...], KernelEvent] = {}
    for event in state.events:
        kmsg.merge(events, event)
    for event in log.events:
        kmsg.merge(events, event._replace(job=_job_behind(event, node, running)))
    state.events = list(events.values())
    return log._replace(events=tuple(state.events))


def _job_behind(event: KernelEvent, node: Snapshot, running: dict[str, tuple[int, ...]]) -> str | None:
    if event.pid and (job := processes.job_of(event.pid)):
        return job
    gpu = node.gpu_at(event.address)
    return next((job for job, indices in reversed(running.items()) if gpu in node.gpus_of(indices)), None)


def track_job(state: NodeState, node: Snapshot, job: Job, risen: dict[str, int]) -> Job:
    """Notes a job's start or end. At its end, returns it with what rose while it ran."""
    counters = {key: count for key, count in counters_of(node).items() if count}
    record = state.jobs.pop(job.id, None)
    if node.phase == "prolog":
        state.jobs[job.id] = JobRecord(job.gpus, counters=counters)
    else:
        if record and not record.ended:
            risen = {key: count - record.counters.get(key, 0) for key, count in counters.items()}
        state.jobs[job.id] = JobRecord(job.gpus, ended=True, known=record.known if record else ())
        job = job._replace(changes={key: amount for key, amount in risen.items() if amount > 0})
    state.jobs = dict(list(state.jobs.items())[-_KEPT_JOBS:])
    return job


def track_cards(state: NodeState, node: Snapshot) -> None:
    for gpu in (gpu for gpu in node.gpus if gpu.address and gpu.serial):
        state.cards[gpu.address] = GpuIdentity(gpu.address, gpu.serial, gpu.uuid or "", gpu.name or "")


def with_state(state: NodeState, node: Snapshot) -> Snapshot:
    ended = {job for job, record in state.jobs.items() if record.ended}
    return node._replace(
        running_jobs=tuple(Job(job, record.gpus) for job, record in state.jobs.items() if not record.ended),
        cards=tuple(state.cards.values()),
        rises={key: tuple(rises) for key, rises in state.rises.items()},
        # A requeued job keeps its id, so a step that is seen alive outranks the record.
        processes=tuple(
            process._replace(job_alive=False) if process.job in ended and not process.job_alive else process
            for process in node.processes
        ),
    )
