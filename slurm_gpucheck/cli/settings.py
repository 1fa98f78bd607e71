"""The config and the Slurm connection, as commands get them."""

import os
from typing import TYPE_CHECKING

from slurm_gpucheck.api.context import connect as connect
from slurm_gpucheck.api.context import load_config as load_config
from slurm_gpucheck.model.errors import GpucheckError

if TYPE_CHECKING:
    from slurm_gpucheck.history.reader import HistoryReader


def open_history() -> "HistoryReader":
    """For reviewing, which goes on from Slurm alone if the history cannot be read."""
    from slurm_gpucheck.cli.output import notice
    from slurm_gpucheck.history.reader import HistoryReader

    try:
        return HistoryReader()
    except GpucheckError as error:
        notice(f"going on without the history: {error}")
        return HistoryReader(os.path.join(os.devnull, "none"))
