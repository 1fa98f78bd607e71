"""`gpucheck hold`, `release`, `burn-in`, `silence` and `pause`."""

from typing import TYPE_CHECKING

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import finish, json_option, notices, print_json, print_line
from slurm_gpucheck.cli.times import Moment
from slurm_gpucheck.system import hostlist

if TYPE_CHECKING:
    from slurm_gpucheck.api.overrule import Overruling

_NODES = click.argument("nodes", nargs=-1, required=True)
_WHY = click.option("--why", "--reason", "-m", default="", help="Why, for the record.")
_FORCE = click.option("--force", is_flag=True, help="Also take over a node that a person has drained.")
_UNTIL = click.option(
    "--until", "--for", type=Moment(ahead=True), help="A time such as 2030-01-31T08:00, or a span such as 4h."
)
_LIFT = click.option("--lift", "--off", is_flag=True, help="End it now.")


@click.command()
@_NODES
@_WHY
@_FORCE
@json_option
def hold(nodes: tuple[str, ...], why: str, force: bool, as_json: bool) -> None:
    """Keep NODES out of service, untested, until `gpucheck release`."""
    _show(api.hold(nodes, why=why, force=force), as_json, about_nodes=True)


@click.command()
@_NODES
@_WHY
@_FORCE
@json_option
def release(nodes: tuple[str, ...], why: str, force: bool, as_json: bool) -> None:
    """Forget the faults of NODES, and have the sweeper test them now. They return if they pass."""
    _show(api.release(nodes, why=why, force=force), as_json, about_nodes=True)


@click.command("burn-in")
@_NODES
@click.option(
    "--passes", type=click.IntRange(1, 10_000), default=3, show_default=True, help="Passes at level full."
)
@click.option(
    "--duration", type=click.IntRange(1, 86400), help="Seconds of GPU load in each. By default, full's."
)
@_WHY
@_FORCE
@json_option
def burn_in(
    nodes: tuple[str, ...], passes: int, duration: int | None, why: str, force: bool, as_json: bool
) -> None:
    """Drain NODES until the sweeper has soaked them. One that fails is held. One under way goes on."""
    result = api.burn_in(nodes, passes=passes, duration=duration, why=why, force=force)
    _show(result, as_json, about_nodes=True)


@click.command()
@click.argument("check")
@_UNTIL
@_LIFT
@_WHY
@json_option
def silence(check: str, until: float | None, lift: bool, why: str, as_json: bool) -> None:
    """Have nothing drained, reset or rebooted for CHECK until a time."""
    _show(api.silence(check, until=until, lift=lift, why=why), as_json, about_nodes=False)


@click.command()
@_UNTIL
@_LIFT
@_WHY
@json_option
def pause(until: float | None, lift: bool, why: str, as_json: bool) -> None:
    """Stop all automatic action, of hooks and of the sweeper, until a time or until --lift."""
    _show(api.pause(until=until, lift=lift, why=why), as_json, about_nodes=False)


def _show(result: "Overruling", as_json: bool, about_nodes: bool) -> None:
    notices(result.notices)
    if as_json:
        print_json(result.to_json())
    elif result.nodes:
        print_line(f"{hostlist.fold(result.nodes)}:", result.message)
    elif not about_nodes:
        print_line(result.message)
    finish(result.status)
