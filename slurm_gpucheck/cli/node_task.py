"""`gpucheck node-task`: what the sweeper and `scan` start on a node, through Slurm."""

import click

from slurm_gpucheck.remote import node_side


@click.command(hidden=True)
def node_task() -> None:
    node_side.serve()
