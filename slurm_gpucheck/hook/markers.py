"""Small files of the node's state that spare a hook a question to Slurm."""

import os

from slurm_gpucheck.node import state
from slurm_gpucheck.system import sysfs

PUBLISHED = "published"  # the verdict that the node's Comment shows
UNANNOUNCED = "unannounced"  # the sweeper could not be told that the journal has grown
BLIND = "blind"  # the phase of the hook that has told Slurm that it could not look
FAILED_JOBS = "failed-jobs"  # the user and the end of each of the last few jobs that failed here


def read(name: str) -> str:
    return sysfs.text(state.current_path_of(name)) or ""


def write(name: str, text: str) -> None:
    """An empty text removes the marker."""
    try:
        if text:
            state.write_text(name, text)
        else:
            os.unlink(state.current_path_of(name))
    except OSError:
        return
