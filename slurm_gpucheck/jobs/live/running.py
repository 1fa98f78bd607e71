"""Diagnosing a running job: one step samples its nodes, and the samples are judged."""

import os
import threading
from dataclasses import replace

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.watch import WatchSettings
from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Culprit, Diagnosis, State
from slurm_gpucheck.jobs.ended.record import cause_of_check
from slurm_gpucheck.jobs.live.look import look_at, steps_in
from slurm_gpucheck.jobs.live.ras_step import with_ras
from slurm_gpucheck.jobs.live.root_step import with_what_root_may_read
from slurm_gpucheck.jobs.wording import advice_to_test, nodes_in_words
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import JobDetails
from slurm_gpucheck.system.hostlist import expand

SAMPLE_SECONDS = 4.0


def diagnose_running(
    job_id: str,
    *,
    config: Config,
    slurm: Slurm,
    seconds: float = SAMPLE_SECONDS,
    ras: str | None = None,
    stop: threading.Event | None = None,
) -> Diagnosis:
    """`ras` is `never`, `safe` or `always`, by default as `[watch] ras` says."""
    job, settings = slurm.job_details(job_id), config.section(WatchSettings)
    if job is None or job.state != "running":
        raise GpucheckError(f"job {job_id} is not running")
    steps = steps_in(job, config, stop)
    look = look_at(job, steps, seconds)
    if not look.nodes:
        problem = next(iter((look.failed | look.silent).values()))
        raise GpucheckError(f"no step could look into job {job_id}: {one_line(problem, 300)}")
    diagnosis = look.judged()
    if settings.read_as_root and os.getuid() == 0 and diagnosis.state is not State.HEALTHY:
        look = with_what_root_may_read(look, Steps(config, None, stop), job.uid)
        diagnosis = look.judged()
    diagnosis = with_ras(diagnosis, look, steps, job.id, ras or settings.ras)
    diagnosis = with_drains(diagnosis, _drained_since_start(job, slurm))
    advice = tuple(step.replace("JOBID", job.id) for step in diagnosis.advice)
    return replace(diagnosis, job=job.id, nodes=tuple(expand(job.nodes)), advice=advice)


def _drained_since_start(job: JobDetails, slurm: Slurm) -> dict[str, Reason]:
    """The hooks run as root, so they see Xids and ports that the job's owner may not."""
    return {
        node.name: reason
        for node in slurm.nodes(expand(job.nodes))
        if (reason := node.our_reason) and reason.action and (node.reason_time or 0) >= int(job.start or 0)
    }


def with_drains(diagnosis: Diagnosis, drains: dict[str, Reason]) -> Diagnosis:
    """The fault may be that of a neighbour's GPU, so it is blamed only for a hang that names nobody."""
    lines = {
        node: f"{one_line(reason.text, 200)} [{reason.check}]" for node, reason in sorted(drains.items())
    }
    evidence = tuple(f"{node} was drained during the job: {line}" for node, line in lines.items())
    causes = {node: cause_of_check(drains[node].check or "") for node in lines}
    faulty = [node for node, cause in causes.items() if cause in (Cause.GPU, Cause.NETWORK, Cause.STORAGE)]
    if diagnosis.state is not State.HUNG or diagnosis.culprits or not faulty:
        return replace(diagnosis, evidence=(*diagnosis.evidence, *evidence))
    culprits = tuple(Culprit(None, node, None, lines[node], suspect_node=True) for node in faulty)
    return replace(
        diagnosis,
        cause=causes[faulty[0]],
        confidence=Confidence.MEDIUM,
        summary=f"Every rank waits, and the health checks found a fault on {nodes_in_words(faulty)}.",
        culprits=culprits,
        advice=(advice_to_test(culprits),),
    )
