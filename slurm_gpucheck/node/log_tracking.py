"""Latching the kernel's events in the node's state."""

from contextlib import closing

from slurm_gpucheck.model.snapshot import Job, KernelEvent, KernelLog, Snapshot
from slurm_gpucheck.node.state_format import NodeState
from slurm_gpucheck.probes import host_log_lines, kmsg, processes
from slurm_gpucheck.vendors import registry

_LOST_FOR_GOOD = (
    "the node's state was damaged, and the kernel's log no longer reaches back to the boot, so a fault "
    "may have been forgotten: reboot the node or release it"
)


def log_reader(cursor: int | None, bus: registry.Bus) -> kmsg.LogReader:
    """For the events of every kind that this node can have, after that sequence number."""
    return kmsg.LogReader(cursor, (*registry.log_shapes(bus), *host_log_lines.SHAPES))


def read_log(cursor: int | None = None, bus: registry.Bus = ()) -> kmsg.LogReading:
    """Nothing is latched."""
    with closing(log_reader(cursor, bus)) as reader:
        return reader.read()


def track_kernel_log(
    state: NodeState, node: Snapshot, job: Job | None, begun: kmsg.LogReader | None = None
) -> KernelLog:
    """Latches the new events, each with the job that had its GPU. Call it before `track_job`.

    A reader that has `begun` is of use unless another check has moved the cursor since.
    """
    if node.phase == "deep":
        state.events = registry.left_for_a_test(node.pci, state.events)
    events = {event.key: event for event in state.events}
    reading = begun.read() if begun and begun.since == state.cursor else read_log(state.cursor, node.pci)
    new = reading.log.events
    newest = reading.newest
    if newest is not None and newest < (state.cursor or 0):  # a wrong cursor would hide every new record
        if state.forgiven_to > newest:
            state.forgiven_to = -1
        if state.reset_at > newest:
            state.reset_at = -1
        reading = read_log(state.forgiven_to if state.forgiven_to >= 0 else None, node.pci)
        new = tuple(event for event in reading.log.events if event.key not in events)
    state.cursor = reading.cursor

    running = {job_id: record.gpus for job_id, record in state.jobs.items() if not record.ended}
    if job and node.phase == "epilog":
        running[job.id] = job.gpus
    for event in new:
        if not is_cured_by_reset(event, state):
            kmsg.merge(events, event._replace(job=_job_behind(event, node, running)))
    state.events = list(events.values())

    log = reading.log._replace(events=tuple(state.events))
    if reading.oldest == 0 and reading.newest is not None:
        state.was_damaged = False
    if state.was_damaged and node.phase == "deep":  # no test may return the node, but jobs may still run
        return log._replace(problem=log.problem or _LOST_FOR_GOOD)
    return log


def is_cured_by_reset(event: KernelEvent, state: NodeState) -> bool:
    return event.sequence <= state.reset_at and event.kind in registry.kinds_cured_by_reset()


def _job_behind(event: KernelEvent, node: Snapshot, running: dict[str, tuple[int, ...]]) -> str | None:
    if event.pid and (job := processes.job_of(event.pid)):
        return job
    gpu = node.gpu_at(event.address)
    return next((job for job, indices in reversed(running.items()) if gpu in node.gpus_of(indices)), None)
