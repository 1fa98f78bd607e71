"""`gpucheck-hook prolog|epilog|periodic`: the program that Slurm runs.

This process only watches the clock. A child does the work, so whatever blocks, the hook ends in time.
"""

import gc
import os
import sys
import time

from slurm_gpucheck import vendors
from slurm_gpucheck.node import skimming
from slurm_gpucheck.system.child import Child, Send

PHASES = ("prolog", "epilog", "periodic")
LIMIT_SECONDS = 24.0
REQUEUE = 2  # the only other exit code is 0
_SWEEPERS_RESERVATION = "gpucheck-"
_FIRST_UNALLOCATED_JOB = 0xFFFF0000  # `srun --no-allocate` makes up an id above this


def main() -> int:
    started = time.monotonic()
    if len(sys.argv) != 2 or sys.argv[1] not in PHASES:
        print(f"usage: gpucheck-hook {'|'.join(PHASES)}", file=sys.stderr)
        return 0  # a typing slip in slurm.conf must not drain the cluster
    if _is_a_check_of_ours():
        return 0
    gc.disable()  # these processes are short-lived, and collecting during imports costs milliseconds
    code = 0
    try:
        worker = Child(lambda send: _work(sys.argv[1], started, send))
        for kind, value in worker.messages(started + LIMIT_SECONDS):
            if kind == "exit":
                code = value
            else:
                _print(value)
        if worker.outcome != "ended":
            _complain(f"no verdict in {LIMIT_SECONDS:g} s" if worker.outcome == "late" else worker.outcome)
    except OSError as error:  # no room for another process
        _complain(str(error))
    os._exit(code)  # nothing is left to tidy, and the interpreter's own exit takes milliseconds


def _is_a_check_of_ours() -> bool:
    """The sweeper tests faulty nodes on purpose; a failing prolog would kill its job."""
    job_id = os.environ.get("SLURM_JOB_ID", "")
    reserved = os.environ.get("SLURM_JOB_RESERVATION", "").startswith(_SWEEPERS_RESERVATION)
    unallocated = job_id.isdecimal() and int(job_id) >= _FIRST_UNALLOCATED_JOB
    return unallocated or (reserved and os.environ.get("SLURM_JOB_UID") == str(os.getuid()))


def _work(phase: str, started: float, send: Send) -> None:
    if phase == "prolog":
        readers = vendors.start_readers_for_prolog(skimming.addresses_to_skim(), started)
    else:
        readers = vendors.start_readers()
    try:
        from slurm_gpucheck.hook.run import run_hook

        run_hook(phase, readers, started, started + LIMIT_SECONDS, send)
    finally:
        for reader in readers.values():
            reader.abandon()
        _record_time(phase)


def _record_time(phase: str) -> None:
    """Only in a child, as the disk can block."""
    from slurm_gpucheck.node import hook_times

    hook_times.record(phase, os.getppid())


def _print(line: str) -> None:
    try:  # noqa: SIM105 - contextlib is slow to import
        os.write(1, f"{line}\n".encode(errors="replace"))
    except OSError:
        pass


def _complain(problem: str) -> None:
    from slurm_gpucheck.hook import log

    line = log.line_for(f"unknown: the hook broke, so the node stays as it is: {problem}")
    _print(line)

    def leave_a_trace(send: Send) -> None:
        log.to_syslog([(log.ERROR, line)])
        _record_time(sys.argv[1])

    list(Child(leave_a_trace).messages(time.monotonic() + 0.5))
