"""The step that samples a running job's nodes."""

import os
import threading
from dataclasses import dataclass, field, replace

from slurm_gpucheck.config import Config
from slurm_gpucheck.jobs.diagnosis import Diagnosis
from slurm_gpucheck.jobs.live.judge import judge
from slurm_gpucheck.jobs.live.ras import RasReport
from slurm_gpucheck.jobs.live.samples import NodeSample
from slurm_gpucheck.jobs.live.tasks import SampleRanks
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote.steps import Owner, Steps
from slurm_gpucheck.slurm.model import JobDetails
from slurm_gpucheck.system.hostlist import expand

SPARE_SECONDS = 15.0  # that a task may take beyond its own work


@dataclass
class Look:
    """What the nodes answered."""

    nodes: list[NodeSample] = field(default_factory=list)
    silent: dict[str, str] = field(default_factory=dict)  # node -> what Slurm said
    failed: dict[str, str] = field(default_factory=dict)  # node -> why our task could not work there

    def judged(self, ras: RasReport | None = None) -> Diagnosis:
        return judge(self.nodes, self.silent, ras, self.failed)


def steps_in(job: JobDetails, config: Config, stop: threading.Event | None = None) -> Steps:
    """Steps that run inside the job as its owner, and so read only what the owner may."""
    if os.getuid() not in (0, job.uid):
        raise GpucheckError(
            f"job {job.id} belongs to {job.user or job.uid}: only they and root may look into it"
        )
    if job.gid is None:
        raise GpucheckError(f"Slurm does not tell the group of job {job.id}")
    return Steps(config, job.id, stop, Owner(job.uid, job.gid))


def look_at(job: JobDetails, steps: Steps, seconds: float) -> Look:
    look = Look()
    answers = steps.each(expand(job.nodes), SampleRanks(job.id, seconds), seconds + SPARE_SECONDS)
    for node, answer in answers.items():
        if answer.value is not None:
            look.nodes.append(replace(answer.value, node=node))
        elif answer.lost:
            look.silent[node] = answer.problem
        else:
            look.failed[node] = answer.problem
    return look
