"""The explanation of one node's state, or of what one job met."""

import re
import time

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.review.job_story import JobStory, read_job_story
from slurm_gpucheck.review.node_story import NodeStory, read_node_story
from slurm_gpucheck.review.optional_history import OptionalHistory
from slurm_gpucheck.system import hostlist


def why(node: str, *, config: Config | None = None) -> NodeStory:
    """A node's state, its faults with their evidence and advice, and its timeline."""
    if hostlist.expand(node) != [node]:
        raise GpucheckError("name one node; `gpucheck status` and `gpucheck history` take many")
    slurm = connect(config or load_config())
    with OptionalHistory() as history:
        return read_node_story(node, slurm, history, time.time())


def why_job(job: str | int, *, config: Config | None = None) -> JobStory:
    """The faults and warnings that a job's nodes showed while it ran."""
    job_id = str(job)
    if not re.fullmatch(r"\d+([_+]\d+)?", job_id, re.ASCII):
        raise GpucheckError(f"{job_id!r:.40} is not a job id such as 4711 or 4711_3")
    slurm = connect(config or load_config())
    with OptionalHistory() as history:
        return read_job_story(job_id, slurm, history, time.time())
