"""Wording what the host's rules found."""

from collections.abc import Iterator

from slurm_gpucheck.checks import Action, Finding, Snapshot, fail, unknown, warn

_VERDICTS = {"fail": fail, "warn": warn}


def broken(severity: str, subject: str | None, text: str, action: Action = Action.RECHECK) -> Finding:
    return _VERDICTS[severity](subject, text, action)


def unread(node: Snapshot, check: str, what: str) -> Iterator[Finding]:
    if check in node.system.problems:
        yield unknown(None, f"{what} {node.system.problems[check]}")


def searched(node: Snapshot, check: str, what: str, action: Action = Action.RECHECK) -> Iterator[Finding]:
    """The findings of a check whose rules were held to the node while it was read."""
    yield from unread(node, check, what)
    for unmet in node.system.unmet:
        if unmet.check == check and unmet.severity == "unknown":
            yield unknown(unmet.subject, unmet.text)
        elif unmet.check == check:
            yield broken(unmet.severity, unmet.subject, unmet.text, action)


def is_idle(node: Snapshot) -> bool:
    """The job of this hook does not count, nor does the sweeper's own."""
    if node.phase == "deep":
        return len(node.running_jobs) <= 1
    own = node.job.id if node.job else None
    return all(job.id == own for job in node.running_jobs)
