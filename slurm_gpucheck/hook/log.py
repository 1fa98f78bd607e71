"""The hooks' log lines. Slurm keeps a hook's output only when it fails, so syslog gets them all."""

import syslog
from collections.abc import Iterable

from slurm_gpucheck.model.text import one_line

ERROR, WARNING, NOTICE = syslog.LOG_ERR, syslog.LOG_WARNING, syslog.LOG_NOTICE


def line_for(text: str) -> str:
    return f"gpucheck: {one_line(text)}"


def to_syslog(lines: Iterable[tuple[int, str]]) -> None:
    """It blocks while the log daemon does, so it comes last, in a process that can be abandoned."""
    syslog.openlog("gpucheck", syslog.LOG_PID, syslog.LOG_DAEMON)
    for priority, line in lines:
        syslog.syslog(priority, line.removeprefix("gpucheck: "))
