"""The state of the whole cluster."""

import time

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.review.fleet import Fleet, read_fleet
from slurm_gpucheck.review.optional_history import OptionalHistory


def status(*, config: Config | None = None) -> Fleet:
    """What is out of service, why, and what happens next. It needs Slurm, and uses the history if it can."""
    config = config or load_config()
    with OptionalHistory() as history:
        return read_fleet(config, connect(config), history, time.time())
