"""`gpucheck learn`."""

import json

import click

from slurm_gpucheck.cli.output import finish, json_option
from slurm_gpucheck.config import Config
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.system import hostlist

_HEADER = """\
# What {node} has, as a profile for nodes like it. Read it before you use it.
# For a mixed cluster, append the output of one node of each kind.
"""


@click.command()
@click.option("--name", help="The profile's name. By default, the number and model of the GPUs.")
@click.option("--hosts", default="", help="The nodes that it is for. By default, all with this hardware.")
@click.option("--force", is_flag=True, help="Learn from a node that looks faulty.")
@json_option
def learn(name: str | None, hosts: str, force: bool, as_json: bool) -> None:
    """Print a config whose profile describes this node, which must be a good one."""
    import tomli_w

    from slurm_gpucheck.node import fast_checks
    from slurm_gpucheck.node import learn as learning

    hostlist.expand(hosts)
    node = fast_checks.read_node(Config())
    if (faults := list(learning.faults(node))) and not force:
        click.echo(f"gpucheck: not learning from {node.node}, which looks faulty:", err=True)
        for fault in faults:
            click.echo(f"  {one_line(fault)}", err=True)
        click.echo("Use another node, or --force if this is how it should be.", err=True)
        finish(Status.FAIL)
    config = {"profiles": {name or learning.default_name(node): learning.profile_table(node, hosts)}}
    if as_json:
        click.echo(json.dumps(config))
        return
    click.echo(_HEADER.format(node=one_line(node.node)))
    click.echo(tomli_w.dumps(config))
    for port in node.network.ports:
        if port not in learning.compute_ports(node):
            click.echo(one_line(f"# Not expected: {port.name}, {port.state} at {port.rate or 0:g} Gb/s"))
