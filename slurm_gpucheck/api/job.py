"""Why a job hangs, lags or died."""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.config import Config
from slurm_gpucheck.jobs import page
from slurm_gpucheck.jobs.diagnosis import Cause, Confidence, Diagnosis, State
from slurm_gpucheck.jobs.ended.diagnose import diagnose_ended, diagnose_files, output_paths
from slurm_gpucheck.jobs.ended.gather import Owner
from slurm_gpucheck.jobs.ended.record import judge_findings
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.review.job_story import JobStory, read_job_story
from slurm_gpucheck.review.optional_history import OptionalHistory
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import JobDetails

Paths = Sequence[str | os.PathLike[str]]
_SECONDS = 4.0


def job(
    job_id: str | int,
    *,
    seconds: float = _SECONDS,
    ras: bool | None = None,
    more_files: Paths = (),
    config: Config | None = None,
) -> Diagnosis:
    """Why a job hangs, lags or died, down to the rank.

    A running job's ranks are sampled for `seconds`; `ras` overrules the config on querying NCCL RAS.
    An ended job is judged by its output, its dumps, `more_files`, Slurm's record and the hooks' findings.
    """
    config = config or load_config()
    slurm = connect(config)
    story = read_story(job_id, slurm)
    return diagnose(story, config, slurm, seconds, ras, more_files)


def job_files(paths: Paths, *, config: Config | None = None) -> Diagnosis:
    """The same from saved output, flight-recorder dumps and folders of them, with no Slurm."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    if not paths:
        raise GpucheckError("name at least one file or folder")
    return diagnose_files([os.fspath(path) for path in paths], config=config or load_config())


def job_page(diagnosis: Diagnosis) -> str:
    """A self-contained HTML page of a diagnosis, with the ranks as heat maps."""
    return page.render(diagnosis)


def read_story(job_id: str | int, slurm: Slurm) -> JobStory:
    """Slurm's record of a job, and the hooks' findings on its nodes."""
    if not re.fullmatch(r"\d+([_+]\d+)?", str(job_id), re.ASCII):
        raise GpucheckError(f"{str(job_id)!r:.40} is not a job id such as 4711 or 4711_3")
    with OptionalHistory() as history:
        return read_job_story(str(job_id), slurm, history, time.time())


def diagnose(
    story: JobStory,
    config: Config,
    slurm: Slurm,
    seconds: float = _SECONDS,
    ras: bool | None = None,
    more_files: Paths = (),
) -> Diagnosis:
    if story.job and story.job.state == "running":
        live = _of_running(story.job, config, slurm, seconds, ras)
        if live:
            return live
        story = read_story(story.id, slurm)
    if story.job:
        paths = [os.path.abspath(path) for path in more_files]
        diagnosis = diagnose_ended(story.job, story.events, config=config, more_paths=paths)
    else:
        summary = "Slurm has forgotten the job. Give its output with --files."
        diagnosis = judge_findings(story.events) or Diagnosis(
            State.UNKNOWN, Cause.UNKNOWN, Confidence.LOW, summary
        )
    unread = (*diagnosis.unread, *story.not_known)
    return replace(diagnosis, job=story.id, unread=unread)


def _of_running(
    details: JobDetails, config: Config, slurm: Slurm, seconds: float, ras: bool | None
) -> Diagnosis | None:
    """None if the job ended meanwhile."""
    from slurm_gpucheck.jobs.live.running import diagnose_running

    ras_mode = {True: "always", False: "never", None: None}[ras]
    try:
        live = diagnose_running(details.id, config=config, slurm=slurm, seconds=seconds, ras=ras_mode)
    except GpucheckError:
        if _has_ended(slurm, details.id):
            return None
        raise
    has_lost_ranks = not live.ranks or bool(live.missing_ranks)
    if not has_lost_ranks and (live.culprits or live.state in (State.HEALTHY, State.SLOW)):
        return live
    if _has_ended(slurm, details.id):
        return None
    # A dead rank takes its neighbours along, and only the output tells which was first.
    paths = output_paths(details)
    printed = diagnose_files(paths, config=config, owner=Owner(details.uid, details.gid)) if paths else None
    if printed is None or printed.state is not State.FAILED or not printed.culprits:
        return live
    if printed.cause is Cause.UNKNOWN and live.cause is not Cause.UNKNOWN and live.culprits:
        return live  # such as a stopped rank, of which the output shows only the silence
    return replace(
        printed,
        state=State.HUNG if live.state is State.HUNG else State.FAILED,
        evidence=(f"The job still holds its nodes. {live.summary}", *printed.evidence),
        groups=live.groups or printed.groups,
        ranks=live.ranks or printed.ranks,
        unread=(*live.unread, *printed.unread),
        job=details.id,
        nodes=live.nodes,
        missing_ranks=live.missing_ranks,
    )


def _has_ended(slurm: Slurm, job_id: str) -> bool:
    now = slurm.job(job_id)
    return now is None or now.state != "running"
