"""The options that `deep` and `scan` share, and their progress display."""

import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from slurm_gpucheck.cli.output import cell, console

F = TypeVar("F", bound=Callable[..., Any])
_POSITIVE = click.IntRange(1)
_OPTIONS = (
    click.option("--checks", "-c", multiple=True, metavar="A,B", help="The checks to run."),
    click.option(
        "--level", type=click.Choice(["quick", "full"], case_sensitive=False), help="`full` is a soak."
    ),
    click.option(
        "--duration",
        type=click.FloatRange(0.1, 86400),
        help="Seconds of GPU load, and of each storage or ingest test.",
    ),
    click.option("--iterations", type=click.IntRange(1, 1000), help="Repeat the checks, and report medians."),
    click.option("--path", type=click.Path(resolve_path=True), help="The folder for storage and ingest."),
    click.option("--threads", type=_POSITIVE, help="storage: fio jobs on each node."),
    click.option("--depth", type=_POSITIVE, help="storage: requests in flight for each job."),
    click.option("--size", type=_POSITIVE, metavar="MIB", help="storage: the size of each job's file."),
    click.option("--pattern", type=click.Choice(["sequential", "random"]), help="storage: the order of I/O."),
    click.option("--direct/--no-direct", default=None, help="storage: bypass the page cache."),
)


def deep_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def overrides(options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that those options stand for."""
    prefix = {"sequential": "", "random": "rand"}.get(options["pattern"])
    seconds = options["duration"] and min(3600.0, options["duration"])
    return {
        "storage.path": options["path"],
        "storage.depth": options["depth"],
        "storage.file_mib": options["size"],
        "storage.direct": options["direct"],
        "storage.seconds": seconds,
        "ingest.seconds": seconds,
        **{
            f"storage.{key}": options["threads"]
            for key in ("bandwidth_threads", "threads_125k", "iops_threads")
        },
        **{f"storage.{way}_pattern": None if prefix is None else prefix + way for way in ("read", "write")},
    }


@contextmanager
def running(log: bool) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal; with `log`, a line for each stage too. SIGTERM tidies up as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    screen = console(stderr=True)
    if not sys.stderr.isatty():
        yield lambda text: screen.print(cell(text)) if log else None
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=screen, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("starting")

        def show(text: str) -> None:
            progress.update(task, description=cell(text).plain)
            if log:
                screen.print(cell(text))

        yield show
