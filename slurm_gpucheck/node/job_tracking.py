"""Which jobs run on the node, and what changed while one ran."""

import os

from slurm_gpucheck.model.results import Finding, Status
from slurm_gpucheck.model.snapshot import Job, Snapshot
from slurm_gpucheck.node.confirmation import key_of
from slurm_gpucheck.node.state_format import JobRecord, NodeState
from slurm_gpucheck.node.tracking import counters_of
from slurm_gpucheck.probes.processes import Steps
from slurm_gpucheck.vendors.registry import SLURM_GPU_VARIABLES

_KEPT_JOBS = 256
_BETWEEN_STEPS_SECONDS = 600.0  # an allocation may have no step for a while; after this, its epilog was lost


def current_job(phase: str) -> Job | None:
    job_id = os.environ.get("SLURM_JOB_ID", "")
    if phase not in ("prolog", "epilog") or not job_id.isdecimal():
        return None
    indices = next(filter(None, map(os.environ.get, SLURM_GPU_VARIABLES)), "").split(",")
    return Job(job_id, tuple(int(index) for index in indices if index.isdecimal()))


def track_job(state: NodeState, node: Snapshot, job: Job, risen: dict[str, int]) -> Job:
    """Notes a job's start or end. At its end, returns it with what rose while it ran."""
    counters = {key: count for key, count in counters_of(node).items() if count}
    record = state.jobs.pop(job.id, None)
    if node.phase == "prolog":
        skimmed = tuple(f"{gpu.address}/" for gpu in node.gpus if gpu.skimmed)
        last_read = {key: count for key, (count, _) in state.counters.items() if key.startswith(skimmed)}
        counters |= {key: count for key, count in last_read.items() if count}
        state.jobs[job.id] = JobRecord(job.gpus, counters=counters, seen=node.uptime)
    else:
        if record and not record.ended:
            risen = {key: count - record.counters.get(key, 0) for key, count in counters.items()}
            job = job._replace(just_ended=True)
        state.jobs[job.id] = JobRecord(job.gpus, ended=True, known=record.known if record else ())
        job = job._replace(changes={key: amount for key, amount in risen.items() if amount > 0})
    state.jobs = dict(list(state.jobs.items())[-_KEPT_JOBS:])
    return job


def with_jobs(state: NodeState, node: Snapshot, steps: Steps | None) -> Snapshot:
    """`steps` is None in a prolog or an epilog, which has no time to look for them."""
    running = {job: record for job, record in state.jobs.items() if not record.ended}
    if steps:
        for job in running.keys() & steps.live:
            running[job] = state.jobs[job] = running[job]._replace(seen=node.uptime)
        patience = 0 if node.phase == "deep" else _BETWEEN_STEPS_SECONDS
        running = {
            job: record
            for job, record in running.items()
            if steps.is_alive(job) is not False or node.uptime - record.seen < patience
        }
        running |= {job: JobRecord(()) for job in sorted(steps.live - running.keys())}
    ended = {job for job, record in state.jobs.items() if record.ended}
    return node._replace(
        running_jobs=tuple(Job(job, record.gpus) for job, record in running.items()),
        # A requeued job keeps its id, so a step that is seen alive outranks the record.
        processes=tuple(
            process._replace(job_alive=False) if process.job in ended and not process.job_alive else process
            for process in node.processes
        ),
    )


def attributed(findings: list[Finding], state: NodeState, node: Snapshot) -> list[Finding]:
    """An epilog names its job in what the prolog had not found, unless that is on another job's GPU."""
    job = node.job
    if job is None:
        return findings
    record = state.jobs[job.id]
    if node.phase == "prolog":
        state.jobs[job.id] = record._replace(known=tuple(map(key_of, findings)))
        return findings
    own_gpus = node.gpus_of(job.gpus)
    of_others = {gpu.address for gpu in node.gpus if job.gpus and gpu not in own_gpus}

    def with_job(finding: Finding) -> Finding:
        is_new = finding.status in (Status.WARN, Status.FAIL) and key_of(finding) not in record.known
        if finding.job or not is_new or finding.device in of_others:
            return finding
        return finding._replace(job=job.id, message=f"{finding.message} during job {job.id}")

    return [with_job(finding) for finding in findings]
