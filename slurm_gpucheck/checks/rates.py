"""Judging how far a counter rose within a window."""

from collections.abc import Iterator

from slurm_gpucheck.checks.registry import Subject, fail, warn
from slurm_gpucheck.model.results import Action, Finding

TEN_MINUTES, HOUR = 600, 3600


def rising(
    subject: Subject,
    what: str,
    count: float,
    seconds: float,
    warn_at: float,
    fail_at: float = 0,
    action: Action = Action.INSPECT,
) -> Iterator[Finding]:
    """A limit of 0 is never reached."""
    if count < 1:
        return
    window = f"{seconds / HOUR:g} h" if seconds >= HOUR else f"{seconds / 60:g} min"
    text = f"{what}: {count:,.0f} in {window}"
    if 0 < fail_at <= count:
        yield fail(subject, f"{text}, limit {fail_at:,.0f}", action)
    elif 0 < warn_at <= count:
        yield warn(subject, text)
