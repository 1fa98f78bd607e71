"""One client's part in `storage`: fio and mdtest, each test started at the same moment on all nodes."""

import os
import resource
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.storage import StorageSettings
from slurm_gpucheck.deep.fabric.rendezvous import Party
from slurm_gpucheck.deep.storage.workspace import workspace
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.system import process
from slurm_gpucheck.system.locations import node_name

_THREADS = {"1m": "bandwidth_threads", "125k": "threads_125k", "4k": "iops_threads"}
_FILE_ENGINES = {"file_creation": "filecreate", "file_stat": "filestat", "file_removal": "filedelete"}
_SLOWEST_MIB_A_SECOND = 5
Result = dict[str, Any]


def files_needed(settings: StorageSettings) -> int:
    return max(
        (getattr(settings, _THREADS[name]) for name in settings.workloads if name in _THREADS), default=0
    )


def patience(settings: StorageSettings) -> float:
    """The limit on one test, or on writing the files first."""
    laying_out = files_needed(settings) * settings.file_mib / _SLOWEST_MIB_A_SECOND
    return 120 + max(2 * settings.seconds + settings.ramp_seconds, laying_out, settings.metadata_files / 20)


def run(config: Config, party: list[Any], table: dict[str, Any], mdtest: bool, slow: list[str]) -> Result:
    group, settings = Party(*party), StorageSettings(table)
    size, results = files_needed(settings) * settings.file_mib << 20, dict[str, Result]()
    with (
        group.meet(patience(settings) + 30) as meeting,
        workspace(settings.path, group, meeting, size) as space,
    ):
        problem = space.problem
        for name, test in _Client(settings, space.folder, node_name() in slow).tests(mdtest):
            if all(meeting.exchange(problem)):
                break
            try:
                results |= {} if problem else {name: test()}
            except GpucheckError as error:
                problem = str(error)
        meeting.exchange()  # removing files would disturb those who are still measuring
    if problem:
        raise GpucheckError(problem)
    results.pop("files", None)
    return {"tests": results, "sees": space.sees, "in_memory": space.in_memory}


class _Client:
    def __init__(self, settings: StorageSettings, folder: Path, slow: bool) -> None:
        self.settings, self.folder, self.slow = settings, folder, slow

    def tests(self, mdtest: bool) -> Iterator[tuple[str, Callable[[], Result]]]:
        settings = self.settings
        files = ["--filename_format=data.$jobnum", f"--size={settings.file_mib}m"]
        if count := files_needed(settings):  # in full: blocks that were never written are read from nowhere
            yield (
                "files",
                partial(self._fio, *files, f"--numjobs={count}", "--rw=read", "--bs=1m", "--create_only=1"),
            )
        timed = [
            *files,
            f"--ioengine={settings.engine}",
            f"--iodepth={settings.depth}",
            f"--direct={int(settings.direct)}",
            "--time_based",
            f"--runtime={settings.seconds * 1000:.0f}ms",
            f"--ramp_time={settings.ramp_seconds * 1000:.0f}ms",
            "--end_fsync=1",
            *(f"--{option}" for option in settings.fio_options),
            *["--rate_iops=5"] * self.slow,
        ]
        for block in (name for name in settings.workloads if name in _THREADS):
            for way, pattern in (("write", settings.write_pattern), ("read", settings.read_pattern)):
                jobs = f"--numjobs={getattr(settings, _THREADS[block])}"
                yield f"{way}_{block}", partial(self._fio, *timed, jobs, f"--bs={block}", f"--rw={pattern}")
        each = max(1, settings.metadata_files // settings.metadata_threads)
        if "metadata" in settings.workloads and mdtest:
            yield "mdtest", partial(self._mdtest, each)
        elif "metadata" in settings.workloads:
            empty = [
                "--filename_format=meta.$jobnum.$filenum",
                f"--nrfiles={each}",
                "--filesize=4k",
                "--openfiles=1",
            ]
            empty += [f"--numjobs={settings.metadata_threads}", "--fallocate=none", "--bs=4k"]
            for name, engine in _FILE_ENGINES.items():
                yield name, partial(self._fio, *empty, f"--ioengine={engine}")

    def _fio(self, *options: str) -> Result:
        """In threads, so that all of it dies with us. It gets no path, as it reads `:` and `$` in one."""
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock
        fio = ["fio", "--output-format=json", "--name=gpucheck", "--thread", "--group_reporting"]
        ended = process.run(["env", f"--chdir={self.folder}", *fio, *options], patience(self.settings))
        if ended.code != 0:
            said = [
                line
                for line in (ended.errors + ended.output).splitlines()
                if "error" in line or "fio: " in line
            ]
            refused = self.settings.direct and any("Invalid argument" in s or "direct=1" in s for s in said)
            hint = "; if the file system has no direct I/O at this block size, use --no-direct" * refused
            raise GpucheckError(f"fio failed in {self.settings.path}: {(said or [ended.why])[0][:200]}{hint}")
        fetched = 512 * (resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock - before)
        return {"outputs": [ended.output], "fetched": fetched}

    def _mdtest(self, files: int) -> Result:
        """One plain process for each thread. Slurm's variables would have MPI look for partners."""
        unset = [f"--unset={name}" for name in os.environ if name.startswith(("SLURM", "PMI"))]
        mdtest = shutil.which("mdtest") or "mdtest"
        start = ["env", *unset, f"--chdir={self.folder}", mdtest, "-F", "-n", str(files)]
        with ExitStack() as stack:
            threads = range(self.settings.metadata_threads)
            programs = [stack.enter_context(process.Program([*start, "-d", f"meta.{n}"])) for n in threads]
            ends = [program.wait(patience(self.settings)) for program in programs]
        if failed := next((ended for ended in ends if ended.code != 0), None):
            raise GpucheckError(f"mdtest failed in {self.settings.path}: {failed.why}")
        return {"outputs": [ended.output for ended in ends]}
