"""When the watch looks at a job, when it calls the job hung, and when it may requeue it. All pure."""

import re
from dataclasses import dataclass

from slurm_gpucheck.config.watch import WatchSettings
from slurm_gpucheck.jobs.diagnosis import Confidence, Diagnosis, State
from slurm_gpucheck.jobs.live.tasks import Glance
from slurm_gpucheck.slurm.model import JobDetails

_IN_COMMENT = re.compile(
    r"(?:^|[\s,;])gpucheck=(?:\w+,)?requeue-on-hang(?=$|[\s,;])", re.IGNORECASE | re.ASCII
)
_QUIET_TIMES_BETWEEN_LOOKS = 6  # a hung job may go on printing, and a slow one does


@dataclass(frozen=True)
class Watched:
    """What the watch remembers of one run of a job. Times are Unix seconds."""

    start: float
    next_visit: float
    last_look: float  # the job's start, until its ranks have been sampled
    hung_since: float | None = None  # the first of the looks in a row that found it hung
    reported: str = ""  # the state that was last reported, until the job recovers

    @classmethod
    def new(cls, start: float, settings: WatchSettings) -> "Watched":
        return cls(start, start + 60 * settings.quiet_minutes, start)


def seconds_until_look(watched: Watched, glance: Glance, now: float, settings: WatchSettings) -> float:
    """Zero or less if the job's ranks should be sampled now."""
    quiet_time, age = 60 * settings.quiet_minutes, now - watched.start
    silence = glance.quiet_seconds
    # What an earlier run of a requeued job wrote does not count.
    has_begun = glance.has_written and silence is not None and silence < age
    if not has_begun and age < 60 * settings.start_minutes:
        return min(quiet_time, 60 * settings.start_minutes - age)
    if silence is None or watched.hung_since is not None:
        return 0.0
    return min(quiet_time - silence, watched.last_look + _QUIET_TIMES_BETWEEN_LOOKS * quiet_time - now)


def looks_hung(diagnosis: Diagnosis) -> bool:
    """With low confidence it must at least name a rank: an idle server waits in every rank too."""
    if diagnosis.state is not State.HUNG:
        return False
    return diagnosis.confidence is not Confidence.LOW or bool(diagnosis.culprits)


def has_stalled_long_enough(hung_since: float, glance: Glance, now: float, settings: WatchSettings) -> bool:
    """By its silent output; for a job that has no output file or goes on printing, by the looks alone."""
    return max(glance.quiet_seconds or 0.0, now - hung_since) >= 60 * settings.quiet_minutes


def agree(first: Diagnosis, second: Diagnosis) -> bool:
    """A job that stalls on one rank and then on another has moved. The second look may name more, by RAS."""

    def named(diagnosis: Diagnosis) -> set[tuple[int | None, str | None]]:
        return {(culprit.rank, culprit.node) for culprit in diagnosis.culprits}

    return first.state is second.state and named(first) <= named(second)


def wants_requeue(job: JobDetails, glance: Glance, settings: WatchSettings) -> bool:
    if settings.requeue == "asked":
        return glance.asks_for_requeue or bool(_IN_COMMENT.search(job.comment))
    return settings.requeue == "always"


def obstacle_to_requeue(job: JobDetails, diagnosis: Diagnosis, settings: WatchSettings) -> str:
    """Empty if there is none."""
    if diagnosis.confidence is Confidence.LOW:
        return "the diagnosis is not sure enough"
    if not job.is_batch:
        return "it is not a batch job"
    if not job.may_requeue:
        return "it was submitted with --no-requeue"
    if job.restarts >= settings.max_requeues:
        return "it has reached max_requeues"
    return ""
