"""`gpucheck demo`."""

import signal

import click


@click.command()
def demo() -> None:
    """Show the whole loop on a private, real Slurm with simulated GPUs. It needs neither root nor a GPU."""
    from slurm_gpucheck.demo import story

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    story.tell()
