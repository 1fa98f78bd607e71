"""The site's commands, all at once."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from slurm_gpucheck.config.general import SiteCommand
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.system.child import Child, Send

_NAGIOS_WARNING = 1
_COULD_NOT_START = (126, 127)  # a shell's exit codes for a program that is broken or missing


def start(
    commands: Mapping[str, SiteCommand], phase: str, lock_folder: str
) -> Callable[[float], tuple[Finding, ...]]:
    """Starts those that are due. Call the result with a deadline."""
    due = {n: c for n, c in commands.items() if c.mode != "off" and phase in (*c.phases, "deep")}
    children = {
        name: Child(partial(_run, command, phase, f"{lock_folder}/command-{name}"))
        for name, command in due.items()
    }
    started = time.monotonic()

    def finish(deadline: float) -> tuple[Finding, ...]:
        findings = []
        for name, child in children.items():
            answers = list(child.messages(min(deadline, started + due[name].timeout_seconds + 1)))
            word, text = answers[0] if answers else ("unknown", f"gave no answer ({child.outcome})")
            status = Status(word)
            action = Action(due[name].action) if status is Status.FAIL else Action.NONE
            if status is not Status.PASS:
                findings.append(Finding(name, status, f"{name}: {one_line(text, 160)}", action))
        return tuple(findings)

    return finish


def _run(command: SiteCommand, phase: str, stuck_marker: str, send: Send) -> None:
    from slurm_gpucheck.model.patterns import LineSearch
    from slurm_gpucheck.probes import programs

    search = LineSearch(command.output)
    env = {**command.env, "GPUCHECK_PHASE": phase}
    try:
        done = programs.run(command.command, command.timeout_seconds, stuck_marker, env, search.see)
    except TimeoutError as error:
        send((command.on_timeout, str(error)))
        return
    except OSError as error:
        send(("unknown", f"{command.command[0]} cannot be run: {error.strerror}"))
        return
    status = _status_of(command, done.code)
    complaint = search.complaint(quote=True)
    if complaint and status in (Status.PASS, Status.WARN):
        send(("fail", f"its output {complaint}"))
    else:
        summary = done.first_line.partition("|")[0].strip()  # Nagios puts figures after the bar
        send((status.value, summary or f"exit {done.code}"))


def _status_of(command: SiteCommand, code: int) -> Status:
    if code in command.pass_codes:
        return Status.PASS
    if code in command.fail_codes:
        return Status.FAIL
    if command.pass_codes:
        return Status.UNKNOWN if code in _COULD_NOT_START else Status.FAIL
    return {0: Status.PASS, _NAGIOS_WARNING: Status.WARN}.get(code, Status.UNKNOWN)
