"""The explanation of one node's state, or of what one job met."""

import time

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.review.job_story import JobStory
from slurm_gpucheck.review.node_story import NodeStory, read_node_story
from slurm_gpucheck.review.optional_history import OptionalHistory
from slurm_gpucheck.system import hostlist


def why(node: str, *, config: Config | None = None) -> NodeStory:
    """A node's state, its faults with their evidence and advice, and its timeline."""
    if hostlist.expand(node) != [node]:
        raise GpucheckError("name one node; `gpucheck status` and `gpucheck history` take many")
    config = config or load_config()
    with OptionalHistory() as history:
        return read_node_story(node, config, connect(config), history, time.time())


def why_job(job: str | int, *, config: Config | None = None) -> JobStory:
    """The diagnosis that `job` gives, with each fault and warning that the job's nodes showed."""
    from slurm_gpucheck.api.job import diagnose, read_story  # `why NODE` does not pay for it

    config = config or load_config()
    slurm = connect(config)
    story = read_story(job, slurm)
    try:
        return story._replace(diagnosis=diagnose(story, config, slurm))
    except GpucheckError as error:  # such as another user's running job
        return story._replace(not_known=[*story.not_known, str(error)])
