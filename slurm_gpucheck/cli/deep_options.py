"""The options that `deep` and `scan` share, and their progress display."""

import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from slurm_gpucheck.cli.output import cell, console
from slurm_gpucheck.model.text import one_line

F = TypeVar("F", bound=Callable[..., Any])
_POSITIVE = click.IntRange(1)
_OPTIONS = (
    click.option("--checks", "-c", multiple=True, metavar="A,B", help="The checks to run."),
    click.option(
        "--level",
        type=click.Choice(["quick", "full"], case_sensitive=False),
        help="By default quick. Level full is a long soak.",
    ),
    click.option(
        "--duration",
        type=click.FloatRange(0.1, 86400),
        metavar="SECONDS",
        help="Seconds of GPU load, and of each storage or ingest test.",
    ),
    click.option(
        "--iterations",
        type=click.IntRange(1, 1000),
        metavar="N",
        help="Repeat the checks, and report medians.",
    ),
    click.option("--path", type=click.Path(resolve_path=True), help="The folder for storage and ingest."),
    click.option("--threads", type=_POSITIVE, metavar="N", help="storage: fio jobs on each node."),
    click.option("--depth", type=_POSITIVE, metavar="N", help="storage: requests in flight for each job."),
    click.option("--size", type=_POSITIVE, metavar="MIB", help="storage: the size of each job's file."),
    click.option("--pattern", type=click.Choice(["sequential", "random"]), help="storage: the order of I/O."),
    click.option("--direct/--no-direct", default=None, help="storage: bypass the page cache."),
)


def deep_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def api_arguments(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, with those for storage as the settings that they stand for."""
    arguments = dict(options)
    threads, pattern = arguments.pop("threads"), arguments.pop("pattern")
    arguments["settings"] = {
        "storage.depth": arguments.pop("depth"),
        "storage.file_mib": arguments.pop("size"),
        "storage.direct": arguments.pop("direct"),
        "storage.bandwidth_threads": threads,
        "storage.threads_125k": threads,
        "storage.iops_threads": threads,
        "storage.read_pattern": {"sequential": "read", "random": "randread"}.get(pattern),
        "storage.write_pattern": {"sequential": "write", "random": "randwrite"}.get(pattern),
    }
    return {name: value for name, value in arguments.items() if value is not None}


@contextmanager
def running(log: bool) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal; with `log`, a line for each stage too. SIGTERM tidies up as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    if not sys.stderr.isatty():  # Rich is slow to import
        yield _log_line if log else lambda text: None
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    screen = console(stderr=True)
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=screen, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("starting")

        def show(text: str) -> None:
            progress.update(task, description=cell(text).plain)
            if log:
                screen.print(cell(text))

        yield show


def _log_line(text: str) -> None:
    click.echo(one_line(text), err=True)
