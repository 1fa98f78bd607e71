"""`gpucheck learn`."""

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import finish, json_option, print_json
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.model.text import one_line


@click.command()
@click.option("--name", help="The profile's name. By default, the number and model of the GPUs.")
@click.option("--hosts", default="", help="The nodes that it is for. By default, all with this hardware.")
@click.option("--force", is_flag=True, help="Learn from a node that looks faulty.")
@json_option
def learn(name: str | None, hosts: str, force: bool, as_json: bool) -> None:
    """Print a profile of this node, which must be a good one."""
    from slurm_gpucheck.api.learn import FaultyNodeError

    try:
        profile = api.learn(name=name, hosts=hosts, force=force)
    except FaultyNodeError as error:
        click.echo(f"gpucheck: not learning from {error.node}, which looks faulty:", err=True)
        for fault in error.faults:
            click.echo(f"  {one_line(fault)}", err=True)
        click.echo("Use another node, or --force if this is how it should be.", err=True)
        finish(Status.FAIL)
    if as_json:
        print_json(profile.to_json())
    else:
        click.echo(profile.to_toml())
