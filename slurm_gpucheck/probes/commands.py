"""The site's Nagios-style commands, all at once."""

import os
import time
from collections.abc import Callable, Mapping
from functools import partial

from slurm_gpucheck.config.general import SiteCommand
from slurm_gpucheck.model.results import Action, Finding, Status
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.system.child import Child, Send

_STATUSES: dict[int | None, Status] = {0: Status.PASS, 1: Status.WARN, 2: Status.FAIL}
_KEPT_BYTES = 4096
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"  # Slurm gives hooks none


def start(commands: Mapping[str, SiteCommand], phase: str) -> Callable[[float], tuple[Finding, ...]]:
    """Starts those that are due. Call the result with a deadline."""
    due = {n: c for n, c in commands.items() if c.mode != "off" and phase in (*c.phases, "deep")}
    children = {name: Child(partial(_run, command, phase)) for name, command in due.items()}
    started = time.monotonic()

    def finish(deadline: float) -> tuple[Finding, ...]:
        findings = []
        for name, child in children.items():
            answers = list(child.messages(min(deadline, started + due[name].timeout_seconds + 1)))
            code, output = answers[0] if answers else (None, f"gave no answer ({child.outcome})")
            status = _STATUSES.get(code, Status.UNKNOWN)
            first_line = output.strip().partition("\n")[0]
            summary = one_line(first_line.partition("|")[0].strip(), 160)  # Nagios's figures follow the bar
            action = Action(due[name].action) if status is Status.FAIL else Action.NONE
            if status is not Status.PASS:
                findings.append(Finding(name, status, f"{name}: {summary or f'exit {code}'}", action))
        return tuple(findings)

    return finish


def _run(command: SiteCommand, phase: str, send: Send) -> None:
    import signal
    import subprocess
    import threading

    env = {"PATH": _DEFAULT_PATH, **os.environ, "GPUCHECK_PHASE": phase}
    source, sink = os.pipe()  # not a file: the command may be about to report a full disk
    process = subprocess.Popen(command.command, stdout=sink, stderr=sink, env=env, start_new_session=True)
    os.close(sink)
    output = bytearray()

    def read() -> None:
        while chunk := os.read(source, 1 << 16):
            output.extend(chunk[: _KEPT_BYTES - len(output)])

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        code = process.wait(command.timeout_seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        send((None, f"no answer in {command.timeout_seconds:g} s"))
    else:
        reader.join(0.2)  # what the command leaves behind may hold the pipe open
        send((code, output.decode(errors="replace")))
