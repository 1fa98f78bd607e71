"""`gpucheck demo`."""

import os
import shlex
import signal
from typing import TYPE_CHECKING

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import WIDTH_VARIABLE, console
from slurm_gpucheck.cli.table import wrapped

if TYPE_CHECKING:
    from slurm_gpucheck.demo.story import Step


@click.command()
def demo() -> None:
    """Show the whole loop on a private Slurm with simulated GPUs.

    It needs neither root nor a GPU.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the daemons are stopped
    os.environ[WIDTH_VARIABLE] = str(console().width)  # its commands print into a pipe
    api.demo(on_step=_print_step)


def _print_step(step: "Step") -> None:
    width = console().width
    if not step.command:
        click.echo()
        click.secho("\n".join(wrapped(step.text, width, f"[{step.seconds:4.1f} s] ")), bold=True)
        return
    click.secho(f"$ {shlex.join(step.command)}", fg="cyan")
    for line in step.text.splitlines():
        click.echo(line if len(line) <= width else "\n    ".join(wrapped(line, width - 4)))
