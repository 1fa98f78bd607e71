"""The epilog of a job that has failed waits for the sweeper, if the failure may be this node's.

Slurm gives a node no job while its epilog runs. The sweeper can thus diagnose the job and reserve a suspect
first. The epilog itself decides nothing and calls no Slurm command.
"""

import os
import time
from collections.abc import Mapping

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.config.watch import WatchSettings
from slurm_gpucheck.hook import markers
from slurm_gpucheck.jobs import black_holes
from slurm_gpucheck.jobs.ended import last_lines
from slurm_gpucheck.jobs.ended.gather import Owner

_DIAGNOSIS_SECONDS = 8.0  # for the sweeper, beyond two of its passes
_SPARE_SECONDS = 4.0  # before the hook's own deadline


def seconds_to_wait(config: Config, environ: Mapping[str, str], deadline: float) -> float:
    """`environ` is the epilog's, and `deadline` the hook's, on the monotonic clock."""
    uid, gid = environ.get("SLURM_JOB_UID", ""), environ.get("SLURM_JOB_GID", "")
    if config.mode != "enforce" or not config.section(WatchSettings).failed_jobs or not uid.isdecimal():
        return 0.0
    owner = Owner(int(uid), int(gid) if gid.isdecimal() else None)
    keeps_failing = _note_failure(owner.uid)
    if not keeps_failing and not last_lines.may_point_to_a_node(_outputs(environ), config, owner):
        return 0.0
    wanted = 2 * config.section(SweeperSettings).interval_seconds + _DIAGNOSIS_SECONDS
    return max(0.0, min(wanted, deadline - _SPARE_SECONDS - time.monotonic()))


def _note_failure(uid: int) -> bool:
    """Whether jobs of different users have just failed here, one soon after another."""
    now = int(time.time())
    entries = [*markers.read(markers.FAILED_JOBS).split(), f"{uid}:{now}"][-black_holes.LEAST_DEATHS :]
    markers.write(markers.FAILED_JOBS, " ".join(entries))
    since = now - (black_holes.LEAST_DEATHS - 1) * black_holes.QUICK_SECONDS
    failures = (entry.partition(":") for entry in entries)
    users = [user for user, _, ended in failures if ended.isdecimal() and int(ended) >= since]
    return len(users) >= black_holes.LEAST_DEATHS and len(set(users)) >= black_holes.LEAST_USERS


def _outputs(environ: Mapping[str, str]) -> list[str]:
    """Slurm gives the names as they were submitted, and none if they are sbatch's default."""
    names = [environ[name] for name in ("SLURM_JOB_STDOUT", "SLURM_JOB_STDERR") if environ.get(name)]
    if not environ.get("SLURM_JOB_STDOUT") and "SLURM_JOB_STDIN" in environ:  # only a batch job has one
        names += ["slurm-%j.out", "slurm-%A_%a.out"]
    known = {"j": environ["SLURM_JOB_ID"], "u": environ.get("SLURM_JOB_USER", "")}
    folder = environ.get("SLURM_JOB_WORK_DIR", "/")
    return [last_lines.as_glob(folder, name, known) for name in names if name != os.devnull]
