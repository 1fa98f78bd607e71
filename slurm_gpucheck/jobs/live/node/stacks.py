"""Python stacks through py-spy, which here only reads a rank's memory and never pauses it."""

import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress

from slurm_gpucheck.jobs.live import pyspy
from slurm_gpucheck.jobs.live.node import proc
from slurm_gpucheck.jobs.live.samples import Doing, Stack
from slurm_gpucheck.system import sysfs
from slurm_gpucheck.system.process import Program

_SAMPLES_A_SECOND = 20
_MOST_RANKS = 32  # each gets a py-spy, whose memory counts against the job's
_FINISH_SECONDS = 2.0
_UNREADABLE = (ValueError, KeyError, TypeError, IndexError)


class StackRecorder(ExitStack):
    """Records from its creation until `stacks` is called."""

    def __init__(self, pids: Iterable[int]) -> None:
        super().__init__()
        self.problems: set[str] = set()
        self._recorders: dict[int, Program] = {}
        folders = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
        self._program = shutil.which("py-spy", path=folders) or ""
        self._files = {pid: self.enter_context(tempfile.TemporaryFile()) for pid in pids}  # noqa: SIM115
        if len(self._files) > _MOST_RANKS:
            self.problems.add(f"Python stacks: they are read for at most {_MOST_RANKS} ranks on a node")
            return
        if self._files and not self._program:
            self.problems.add("Python stacks: py-spy is not installed")
            return
        for pid, file in self._files.items():
            output = f"/proc/{os.getpid()}/fd/{file.fileno()}"
            options = ["--idle", f"--rate={_SAMPLES_A_SECOND}", "--format=speedscope", f"--output={output}"]
            self._recorders[pid] = self._start("record", pid, "--full-filenames", *options)

    def stacks(self) -> dict[int, tuple[Stack, ...]]:
        for recorder in self._recorders.values():
            recorder.child.send_signal(signal.SIGINT)  # it then writes what it has
        deadline, found = time.monotonic() + _FINISH_SECONDS, {}
        for pid, recorder in self._recorders.items():
            ended = recorder.wait(deadline - time.monotonic())
            try:
                found[pid] = pyspy.parse_recording(self._files[pid].read())
            except _UNREADABLE:
                self.problems.add(f"Python stacks: {_why(ended.errors)}")
        return found

    def holding_the_gil(self, stacks: Mapping[int, tuple[Stack, ...]]) -> set[int]:
        """Of the ranks that run on a single line, those that run Python there and not a library's wait."""
        pids = [pid for pid, seen in stacks.items() if len(seen) == 1 and proc.doing(pid) is Doing.RUNNING]
        dumps = {pid: self._start("dump", pid, "--json") for pid in pids}
        deadline, holders = time.monotonic() + _FINISH_SECONDS, set()
        for pid, program in dumps.items():
            with suppress(*_UNREADABLE):
                dump = pyspy.parse_dump(program.wait(deadline - time.monotonic()).output)
                if dump and dump.holds_gil:
                    holders.add(pid)
        return holders

    def _start(self, verb: str, pid: int, *options: str) -> Program:
        return self.enter_context(Program([self._program, verb, f"--pid={pid}", "--nonblocking", *options]))


def _why(errors: str) -> str:
    if "permission denied" not in errors.lower():
        return errors.strip().partition("\n")[0][:200] or "py-spy gave no answer"
    if sysfs.number("/proc/sys/kernel/yama/ptrace_scope"):
        return "kernel.yama.ptrace_scope is not 0, so a user may not read their own processes"
    return "permission denied"
