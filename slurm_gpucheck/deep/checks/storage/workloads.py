"""One client's part in `storage`: fio and mdtest, each test started at the same moment on all nodes."""

import resource
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.storage import StorageSettings
from slurm_gpucheck.deep.cluster.rendezvous import Rendezvous
from slurm_gpucheck.deep.cluster.workspace import PathFacts, workspace
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.system import process
from slurm_gpucheck.system.locations import node_name

MDTEST = "mdtest"
# A figure -> fio's engine for it. Older releases lack some.
FILE_ENGINES = {"file_creation": "filecreate", "file_stat": "filestat", "file_removal": "filedelete"}
_LAYOUT = "files"  # the step that writes the files, and measures nothing
_SLOWEST_MIB_A_SECOND = 5
_BLOCK_BYTES = 512  # of getrusage


class Output(NamedTuple):
    texts: Sequence[str]  # one for each process
    fetched: int = 0  # bytes that really came from the file system


class ClientResult(NamedTuple):
    tests: dict[str, Output]  # by name, such as read_4k
    path: PathFacts


def _threads(settings: StorageSettings) -> dict[str, int]:
    """By the block sizes that are to be tested."""
    threads = {"1m": settings.bandwidth_threads, "125k": settings.threads_125k, "4k": settings.iops_threads}
    return {block: threads[block] for block in settings.workloads if block in threads}


def _file_count(settings: StorageSettings) -> int:
    return max(_threads(settings).values(), default=0)


def time_limit(settings: StorageSettings) -> float:
    """Of one test, or of writing the files first."""
    laying_out = _file_count(settings) * settings.file_mib / _SLOWEST_MIB_A_SECOND
    return 120 + max(2 * settings.seconds + settings.ramp_seconds, laying_out, settings.metadata_files / 20)


@dataclass(frozen=True)
class RunWorkloads(Task[ClientResult]):
    rendezvous: Rendezvous
    settings: StorageSettings
    with_mdtest: bool
    slowed: frozenset[str]  # the nodes that hold back on purpose

    def run(self, config: Config) -> ClientResult:
        settings, outputs = self.settings, {}
        size = _file_count(settings) * settings.file_mib << 20
        with (
            self.rendezvous.connect(time_limit(settings) + 30) as channel,
            workspace(settings.path, self.rendezvous, channel, size) as space,
        ):
            client = _Client(settings, space.folder, node_name() in self.slowed)
            engines = set.intersection(*map(set, channel.exchange(_file_engines())))
            problem = space.problem
            for name, test in client.tests(self.with_mdtest, engines):
                if all(channel.exchange(problem)):
                    break
                if not problem:  # with one, it only keeps in step with the others
                    try:
                        outputs[name] = test()
                    except GpucheckError as error:
                        problem = str(error)
            channel.wait_for_all()  # removing files would disturb those who are still measuring
        if problem:
            raise GpucheckError(problem)
        outputs.pop(_LAYOUT, None)
        return ClientResult(outputs, space.facts)


def _file_engines() -> list[str]:
    listed = process.run(["fio", "--enghelp"], 30).text.split()
    return [engine for engine in FILE_ENGINES.values() if engine in listed]


class _Client:
    def __init__(self, settings: StorageSettings, folder: Path, is_slowed: bool) -> None:
        self.settings, self.folder, self.is_slowed = settings, folder, is_slowed

    def tests(
        self, with_mdtest: bool, engines: Collection[str]
    ) -> Iterator[tuple[str, Callable[[], Output]]]:
        settings = self.settings
        files = ["--filename_format=data.$jobnum", f"--size={settings.file_mib}m"]
        if count := _file_count(settings):  # in full: blocks that were never written are read from nowhere
            layout = [f"--numjobs={count}", "--rw=read", "--bs=1m", "--create_only=1"]
            yield _LAYOUT, partial(self._fio, *files, *layout)
        for block, threads in _threads(settings).items():
            for way, pattern in (("write", settings.write_pattern), ("read", settings.read_pattern)):
                shape = [f"--numjobs={threads}", f"--bs={block}", f"--rw={pattern}"]
                yield f"{way}_{block}", partial(self._fio, *files, *self._timed_options(), *shape)
        if "metadata" not in settings.workloads:
            return
        files_a_thread = max(1, settings.metadata_files // settings.metadata_threads)
        if with_mdtest:
            yield MDTEST, partial(self._mdtest, files_a_thread)
            return
        for name, engine in FILE_ENGINES.items():
            if engine in engines:
                yield name, partial(self._fio, *self._file_options(files_a_thread), f"--ioengine={engine}")

    def _timed_options(self) -> list[str]:
        settings = self.settings
        options = [
            f"--ioengine={settings.engine}",
            f"--iodepth={settings.depth}",
            f"--direct={int(settings.direct)}",
            "--time_based",
            f"--runtime={settings.seconds * 1000:.0f}ms",
            f"--ramp_time={settings.ramp_seconds * 1000:.0f}ms",
            "--end_fsync=1",
            *(f"--{option}" for option in settings.fio_options),
        ]
        return [*options, "--rate_iops=5"] if self.is_slowed else options

    def _file_options(self, files_a_thread: int) -> list[str]:
        return [
            "--filename_format=meta.$jobnum.$filenum",
            f"--nrfiles={files_a_thread}",
            "--filesize=4k",
            "--openfiles=1",
            f"--numjobs={self.settings.metadata_threads}",
            "--fallocate=none",
            "--bs=4k",
        ]

    def _fio(self, *options: str) -> Output:
        """In threads, so that all of it dies with us. It gets no path, as it reads `:` and `$` in one."""
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock
        fio = ["fio", "--output-format=json", "--name=gpucheck", "--thread", "--group_reporting"]
        ended = process.run(["env", f"--chdir={self.folder}", *fio, *options], time_limit(self.settings))
        if ended.code != 0:
            raise GpucheckError(f"fio failed in {self.settings.path}: {self._why_fio_failed(ended)}")
        blocks = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock - before
        return Output([ended.output], blocks * _BLOCK_BYTES)

    def _why_fio_failed(self, ended: process.Ended) -> str:
        lines = (ended.errors + ended.output).splitlines()
        errors = [line for line in lines if "error" in line or "fio: " in line]
        why = errors[0][:200] if errors else ended.why
        if self.settings.direct and any("Invalid argument" in line or "direct=1" in line for line in errors):
            return f"{why}; if the file system has no direct I/O at this block size, use --no-direct"
        return why

    def _mdtest(self, files: int) -> Output:
        """One plain process for each thread."""
        command = process.outside_mpi(["env", f"--chdir={self.folder}", MDTEST, "-F", "-n", str(files)])
        with ExitStack() as stack:
            programs = [
                stack.enter_context(process.Program([*command, "-d", f"meta.{thread}"]))
                for thread in range(self.settings.metadata_threads)
            ]
            ends = [program.wait(time_limit(self.settings)) for program in programs]
        if failed := next((ended for ended in ends if ended.code != 0), None):
            raise GpucheckError(f"mdtest failed in {self.settings.path}: {failed.why}")
        return Output([ended.text for ended in ends])
