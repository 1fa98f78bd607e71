"""The lines in which torchrun, srun, mpirun, DeepSpeed and NCCL tell of processes and their exits."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from slurm_gpucheck.jobs.ended.log import Exit, Log, Member, Place, Speaker
from slurm_gpucheck.jobs.ended.speakers import without_labels

_MOST_PROCESSES = 40_000
_SIGNALS = {
    "Illegal instruction": 4,
    "Aborted": 6,
    "Bus error": 7,
    "Floating point exception": 8,
    "Killed": 9,
    "Segmentation fault": 11,
    "Terminated": 15,
}
_SIGNAL_NAME = "|".join(_SIGNALS)
_SIGNAL_WORDS = {"ILL": 4, "ABRT": 6, "BUS": 7, "FPE": 8, "KILL": 9, "SEGV": 11, "TERM": 15}
_SHELL_SIGNALS = (4, 6, 7, 8, 9, 11, 15)  # a shell exits with 128 more than these

# Kind of line -> its pattern, in the syntax that `re` and RE2 share. LauncherLines has a method for each.
PATTERNS = {
    "root_cause": r"Root Cause \(first observed failure\)",
    "summary_time": r" time +: (\d{4}-\d\d-\d\d_\d\d:\d\d:\d\d)",
    "summary_host": r" host {6}: ([\w.-]+)",
    "summary_rank": r" rank +: (\d{1,7}) \(local_rank: (\d{1,4})\)",
    "summary_exit": r" exitcode +: (-?\d{1,3}) \(pid: (\d{1,8})\)",
    "summary_traceback": r" traceback +: Traceback",
    "torchrun_exit": r"failed \(exitcode: (-?\d{1,3})\) local_rank: (\d{1,4}) \(pid: (\d{1,8})\)",
    "torchrun_ends": r"Sending process (\d{1,8}) closing signal|Unable to shutdown process (\d{1,8})",
    "deepspeed_exit": r"exits with return code = (-?\d{1,3})",
    "spawn_exit": r"process (\d{1,4}) terminated with (?:signal SIG([A-Z]+)|exit code (\d{1,3}))",
    "lightning_exit": r"Child process with PID (\d{1,8}) terminated with code (-?\d{1,3})",
    "srun_exit": r"srun: error: ([\w.-]+): tasks? ([\d,-]+): "
    rf"(?:Exited with exit code (\d{{1,3}})|({_SIGNAL_NAME}))",
    "mpirun_signal": r"noticed that process rank (\d{1,7}) with PID \d+ on node ([\w.-]+) "
    r"exited on(?: signal (\d\d?))?",
    "mpirun_wrapped_signal": r"^signal (\d\d?) \(",
    "mpirun_process": r"  Process name: \[(?:\[\d+,\d+\]|[\w.@-]+),(\d{1,7})\]",
    "mpirun_code": r"  Exit code: +(\d{1,3})",
    "hydra_process": r"= +(?:RANK (\d{1,7}) )?PID \d+ RUNNING AT ([\w.-]+)",
    "hydra_exit": r"= +(?:KILLED BY SIGNAL: (\d\d?)|EXIT (?:CODE|STATUS): (\d{1,3}))",
    "cray_exit": r"rank (\d{1,7}) (?:died from signal (\d\d?)|exited with code ([1-9]\d?\d?))",
    "shell_exit": rf": line \d+: +(\d{{1,8}}) ({_SIGNAL_NAME})",
    "nccl_member": r"NCCL INFO .*comm 0x[0-9a-f]+ rank (\d{1,7}) n[Rr]anks (\d{1,7}) cudaDev .*Init ",
    "nccl_address": r"NCCL INFO Bootstrap ?: Using [\w.\[\]-]+:([0-9a-f.:]+)",
    "world_size": r"(?:[^_a-zA-Z]|^)(?:world_size|WORLD_SIZE|world size) ?[=:] ?(\d{1,6})\b",
}
_COMPILED = {kind: re.compile(pattern, re.ASCII) for kind, pattern in PATTERNS.items()}


@dataclass
class _Report:
    """A report of several lines, as far as it has come."""

    speaker: Speaker
    is_first: bool = False
    time: float | None = None
    traceback_follows: bool = False


class LauncherLines:
    """Reads such lines, in order, into a Log."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._reports: dict[tuple[int | None, str | None], _Report] = {}
        self._members: dict[Speaker, Member] = {}
        self._speaker, self._place, self._line = Speaker(), Place(0, 0, 0), ""

    def read(self, kind: str, line: str, speaker: Speaker, place: Place) -> None:
        found = _COMPILED[kind].search(line)
        if found:
            self._speaker, self._place, self._line = speaker, place, line
            method: Callable[..., None] = getattr(self, f"_{kind}")
            method(*found.groups())

    def traceback_owner(self, speaker: Speaker) -> Speaker | None:
        """The rank whose traceback torchrun's summary has just begun to quote."""
        report = self._reports.get((speaker.task, speaker.node))
        if report is None or not report.traceback_follows:
            return None
        report.traceback_follows = False
        return report.speaker

    def finish(self) -> None:
        self._log.members = list(self._members.values())

    @property
    def _report(self) -> _Report:
        """Nodes print their reports at once, and only their labels tell them apart."""
        if len(self._reports) > _MOST_PROCESSES:
            self._reports.clear()
        labels = (self._speaker.task, self._speaker.node)
        if labels not in self._reports:
            self._reports[labels] = _Report(self._speaker)
        return self._reports[labels]

    def _exit(
        self, speaker: Speaker, code: int, is_first: bool = True, time: float | None = None, text: str = ""
    ) -> None:
        if code - 128 in _SHELL_SIGNALS:
            code = 128 - code
        if code and len(self._log.exits) < _MOST_PROCESSES:
            text = text or without_labels(self._line)[-200:]
            self._log.exits.append(Exit(speaker, code, self._place, text, is_first, time))

    def _root_cause(self) -> None:
        self._report.is_first = True

    def _summary_time(self, text: str) -> None:
        self._report.traceback_follows = False
        self._report.speaker = self._speaker
        with suppress(ValueError):
            self._report.time = datetime.fromisoformat(f"{text.replace('_', 'T')}+00:00").timestamp()

    def _summary_host(self, node: str) -> None:
        self._report.speaker = self._report.speaker._replace(node=node)

    def _summary_rank(self, rank: str, local_rank: str) -> None:
        self._report.speaker = self._report.speaker._replace(rank=int(rank), local_rank=int(local_rank))

    def _summary_exit(self, code: str, pid: str) -> None:
        self._log.has_launcher = True
        report = self._report
        report.speaker = report.speaker._replace(pid=int(pid))
        text = f"torchrun's summary gives it the exit code {code}"
        self._exit(report.speaker, int(code), report.is_first, report.time, text)
        report.is_first = False

    def _summary_traceback(self) -> None:
        self._report.traceback_follows = True

    def _torchrun_exit(self, code: str, local_rank: str, pid: str) -> None:
        self._log.has_launcher = True
        speaker = self._speaker._replace(rank=None, local_rank=int(local_rank), pid=int(pid))
        self._exit(speaker, int(code), text=f"torchrun saw local rank {local_rank} exit with code {code}")

    def _torchrun_ends(self, asked_pid: str | None, forced_pid: str | None) -> None:
        self._log.has_launcher = True
        if len(self._log.terminated_pids) < _MOST_PROCESSES:
            self._log.terminated_pids.append(int(asked_pid or forced_pid or 0))

    def _deepspeed_exit(self, code: str) -> None:
        # The command in this line is the last one that DeepSpeed started, whichever rank failed.
        self._log.has_launcher = True
        text = f"DeepSpeed saw a rank exit with code {code}"
        self._exit(Speaker(node=self._speaker.node), int(code), text=text)

    def _spawn_exit(self, local_rank: str, signal: str | None, code: str | None) -> None:
        self._log.has_launcher = True
        speaker = self._speaker._replace(rank=None, local_rank=int(local_rank))
        self._exit(speaker, int(code) if code else -_SIGNAL_WORDS.get(signal or "", 15))

    def _lightning_exit(self, pid: str, code: str) -> None:
        self._log.has_launcher = True
        self._exit(self._speaker._replace(pid=int(pid)), int(code))

    def _srun_exit(self, node: str, tasks: str, code: str | None, signal: str | None) -> None:
        status = int(code) if code else -_SIGNALS[signal or ""]
        for first, last in re.findall(r"(\d{1,7})(?:-(\d{1,7}))?", tasks)[:256]:
            for task in range(int(first), int(last or first) + 1)[:256]:
                self._exit(Speaker(node=node, task=task), status, is_first=False)

    def _mpirun_signal(self, rank: str, node: str, signal: str | None) -> None:
        if signal:
            self._exit(Speaker(int(rank), node), -int(signal))
        else:
            self._report.speaker = Speaker(int(rank), node)

    def _mpirun_wrapped_signal(self, signal: str) -> None:
        if self._report.speaker.rank is not None:
            self._exit(self._report.speaker, -int(signal), text=f"mpirun saw it exit on signal {signal}")

    def _mpirun_process(self, rank: str) -> None:
        self._report.speaker = Speaker(int(rank))

    def _mpirun_code(self, code: str) -> None:
        if self._report.speaker.rank is not None:
            self._exit(self._report.speaker, int(code), text=f"mpirun saw it exit first, with code {code}")

    def _hydra_process(self, rank: str | None, node: str) -> None:
        self._report.speaker = Speaker(int(rank) if rank else None, node)

    def _hydra_exit(self, signal: str | None, code: str | None) -> None:
        speaker = self._report.speaker
        status = int(signal or code or 0)
        if signal or status in _SHELL_SIGNALS:  # MPICH gives a signal's number as the exit code
            status = -status
        if status == -9 and speaker.rank is not None:  # Intel MPI lists the ranks that it killed itself
            status = -15
        self._exit(speaker, status, text=f"mpiexec reports {self._line.strip('= ')}")

    def _cray_exit(self, rank: str, signal: str | None, code: str | None) -> None:
        self._exit(self._speaker._replace(rank=int(rank)), -int(signal) if signal else int(code or 0))

    def _shell_exit(self, pid: str, signal: str) -> None:
        self._exit(self._speaker._replace(pid=int(pid)), -_SIGNALS[signal], is_first=False)

    def _nccl_member(self, rank: str, size: str) -> None:
        process = self._speaker._replace(rank=None)
        known = self._members.get(process)
        if len(self._members) < _MOST_PROCESSES and (known is None or int(size) > known.size):
            self._members[process] = Member(process, int(rank), int(size))

    def _nccl_address(self, address: str) -> None:
        if self._speaker.node and len(self._log.addresses) < _MOST_PROCESSES:
            self._log.addresses[address] = self._speaker.node

    def _world_size(self, size: str) -> None:
        self._log.world_size = max(self._log.world_size, int(size))
