"""`gpucheck demo`."""

import shlex
import signal
import textwrap
from typing import TYPE_CHECKING

import click

from slurm_gpucheck import api

if TYPE_CHECKING:
    from slurm_gpucheck.demo.story import Step


@click.command()
def demo() -> None:
    """Show the whole loop on a private Slurm with simulated GPUs.

    It needs neither root nor a GPU.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the daemons are stopped
    api.demo(on_step=_print_step)


def _print_step(step: "Step") -> None:
    if not step.command:
        click.secho(f"\n[{step.seconds:4.1f} s] {step.text}", bold=True)
        return
    click.secho(f"$ {shlex.join(step.command)}", fg="cyan")
    if step.text:
        click.echo(textwrap.indent(step.text, "  "))
