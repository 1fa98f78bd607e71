"""Showing in Slurm that a node's hooks cannot look, so that `status` does not count it as checked.

Slurm is called only when that begins and when it ends.
"""

import time
from contextlib import suppress

from slurm_gpucheck.config import Config
from slurm_gpucheck.drain import extra
from slurm_gpucheck.drain.door import Door
from slurm_gpucheck.hook import markers
from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.model.results import Finding
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.slurm import backends
from slurm_gpucheck.system.locations import node_name

_SECONDS = 3.0
_LONGEST_TEXT = 200


def show(config: Config, phase: str, gap: Finding | None, deadline: float) -> None:
    """Sets the note to `gap`, or clears it. If Slurm does not answer, the next hook tries again."""
    note = f"{gap.check}: {one_line(gap.message, _LONGEST_TEXT)}" if gap else ""
    slurm = backends.connect(config, min(deadline - 0.5, time.monotonic() + _SECONDS))
    with suppress(SlurmError):
        Door(config, slurm).set_note([node_name()], extra.BLIND, note, lambda node: True)
        markers.write(markers.BLIND, phase if gap else "")
