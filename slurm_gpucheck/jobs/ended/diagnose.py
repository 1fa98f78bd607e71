"""Diagnosing an ended job by its id, or saved files with no Slurm."""

import os
import pwd
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from slurm_gpucheck.config import Config
from slurm_gpucheck.history.model import Event
from slurm_gpucheck.jobs.diagnosis import Diagnosis
from slurm_gpucheck.jobs.ended.files import Source
from slurm_gpucheck.jobs.ended.gather import Gathered, Owner, gather
from slurm_gpucheck.jobs.ended.log_reader import LogReader
from slurm_gpucheck.jobs.ended.signatures import Signatures
from slurm_gpucheck.jobs.ended.verdict import judge
from slurm_gpucheck.slurm.model import JobDetails

_CLOCK_SECONDS = 300.0  # allowed between the controller's clock and a file server's


def diagnose_files(paths: Sequence[str], *, config: Config, owner: Owner | None = None) -> Diagnosis:
    """Output, flight-recorder dumps, samples of a running job, and folders of them."""
    signatures = Signatures(config)
    return judge(gather([Source(path) for path in paths], LogReader(signatures), owner), signatures)


def diagnose_ended(
    job: JobDetails,
    findings: Sequence[Event] = (),
    *,
    config: Config,
    more_paths: Sequence[str] = (),
    seconds: float | None = None,
) -> Diagnosis:
    """`findings` are the hooks' on the job's nodes. Root reads all files as the job's owner.

    `seconds` shortens the limit on reading the output, and that on reading the dumps.
    """
    signatures = Signatures(config)
    reader, owner = LogReader(signatures), Owner(job.uid, job.gid)
    has_run = job.start is not None and (job.state != "pending" or job.restarts > 0)
    if not has_run or not (job.nodes or job.restarts):
        return judge(Gathered(), signatures, job, findings)
    period = (0.0, time.time() + _CLOCK_SECONDS)
    if job.state != "pending" and job.start and job.end:
        period = (job.start - _CLOCK_SECONDS, job.end + _CLOCK_SECONDS)

    sources = [Source(path, written_between=period) for path in output_paths(job)]
    gathered = gather([*sources, *map(Source, more_paths)], reader, owner, seconds)
    if not gathered.dumps and job.start and _may_have_dumped(gathered, signatures):
        # All of a user's jobs write to the same names, so only a dump from this job's time counts.
        folders = [Source(path, True, (job.start, period[1])) for path in dict.fromkeys(_dump_folders(job))]
        found = gather(folders, reader, owner, seconds)
        gathered.dumps = [dump for dump in found.dumps if (dump.last_call or job.start) >= job.start]
        gathered.unread += found.unread
        gathered.unread_ranks |= found.unread_ranks
    return judge(gathered, signatures, job, findings)


def output_paths(job: JobDetails) -> list[str]:
    if job.from_accounting and not job.stdout and job.workdir:  # accounting keeps the path from 24.05 on
        name = f"{job.array_job_id}_{job.array_task_id}" if job.array_task_id else job.id
        return [os.path.join(job.workdir, f"slurm-{name}.out")]
    return [path for path in dict.fromkeys([job.stdout, job.stderr]) if path and path != os.devnull]


def _may_have_dumped(gathered: Gathered, signatures: Signatures) -> bool:
    roles = {signatures.rows[hit.signature].role for log in gathered.logs.values() for hit in log.hits}
    return not roles.isdisjoint(("timeout", "counts"))


def _dump_folders(job: JobDetails) -> Iterator[str]:
    """Beside the job, and where PyTorch writes by default."""
    yield from filter(None, (job.workdir, os.path.dirname(job.stdout)))
    with suppress(KeyError):
        yield os.path.join(pwd.getpwuid(job.uid).pw_dir, ".cache", "torch")
