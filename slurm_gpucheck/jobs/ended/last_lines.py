"""A quick look at the end of a failed job's output, for an epilog that cannot afford a diagnosis."""

import glob
import os
import re
import time
from collections.abc import Mapping, Sequence

from slurm_gpucheck.config import Config
from slurm_gpucheck.jobs.diagnosis import Cause
from slurm_gpucheck.jobs.ended.files import Source
from slurm_gpucheck.jobs.ended.first_failure import first_failure
from slurm_gpucheck.jobs.ended.gather import Owner, gather
from slurm_gpucheck.jobs.ended.log_reader import LogReader
from slurm_gpucheck.jobs.ended.output import Output
from slurm_gpucheck.jobs.ended.signatures import Signatures

_LAST_BYTES = 1 << 19
_SECONDS = 3.0
_RECENT_SECONDS = 300.0


def may_point_to_a_node(globs: Sequence[str], config: Config, owner: Owner) -> bool:
    """Lines of ranks that only waited count too: their cause may stand further up, or in a dump."""
    if not globs:
        return False
    signatures, now = Signatures(config), time.time()
    period = (now - _RECENT_SECONDS, now + _RECENT_SECONDS)
    sources = [Source(path, written_between=period, is_glob=True, last_bytes=_LAST_BYTES) for path in globs]
    output = Output(gather(sources, LogReader(signatures), owner, _SECONDS).logs, signatures)
    failure = first_failure(output)
    if failure and failure.diagnosis.cause is not Cause.UNKNOWN:
        return failure.may_be_a_nodes
    return bool(output.with_role("timeout", "victim")) or bool(failure and failure.may_be_a_nodes)


def as_glob(folder: str, name: str, known: Mapping[str, str]) -> str:
    """sbatch's file name, such as `%x-%j.out`, with a wildcard for each field that is not `known`."""

    def fill(field: re.Match[str]) -> str:
        width, letter = field.groups()
        if letter == "%":
            return "%"
        value = known.get(letter, "")
        if value.isdigit():
            return value.zfill(min(int(width or 0), 10))
        return glob.escape(value) or "*"

    return os.path.join(glob.escape(folder), re.sub(r"%(\d{0,4})(.)", fill, glob.escape(name)))
