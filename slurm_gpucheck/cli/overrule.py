"""`gpucheck hold`, `release`, `reboot`, `burn-in`, `silence` and `pause`."""

from typing import TYPE_CHECKING

import click

from slurm_gpucheck import api
from slurm_gpucheck.cli.output import finish, json_option, notices, print_json, print_paragraph
from slurm_gpucheck.cli.times import Moment
from slurm_gpucheck.system import hostlist

if TYPE_CHECKING:
    from slurm_gpucheck.api.orders import Overruling

_NODES = click.argument("nodes", nargs=-1, required=True)
_WHY = click.option("--why", "--reason", "-m", default="", help="Why, for the record.")
_FORCE = click.option("--force", is_flag=True, help="Also take over a node that a person has drained.")
_UNTIL = click.option(
    "--until", "--for", type=Moment(ahead=True), help="A time such as 2030-01-31T08:00, or a span such as 4h."
)
_LIFT = click.option("--lift", "--off", is_flag=True, help="End it now.")


@click.command()
@_NODES
@click.option("--gpu", help="Hold only this GPU of one node: its number, PCI address, serial or UUID.")
@_UNTIL
@_WHY
@_FORCE
@json_option
def hold(
    nodes: tuple[str, ...], gpu: str | None, until: float | None, why: str, force: bool, as_json: bool
) -> None:
    """Keep nodes, or one GPU, out of service until you release them.

    A held node is not tested. With --gpu, the node's other GPUs stay at work, and the hold ends by
    itself: at --until, or in a week.
    """
    if gpu is not None:
        result = api.hold_gpu(",".join(nodes), gpu, until=until, why=why, force=force)
    elif until is not None:
        raise click.UsageError("--until needs --gpu: a whole node is held until `gpucheck release`")
    else:
        result = api.hold(nodes, why=why, force=force)
    _show(result, as_json, about_nodes=True)


@click.command()
@_NODES
@click.option("--gpu", help="Only end the hold of this GPU of one node.")
@_WHY
@_FORCE
@json_option
def release(nodes: tuple[str, ...], gpu: str | None, why: str, force: bool, as_json: bool) -> None:
    """Forget nodes' faults, and have them tested and returned.

    The sweeper tests NODES now, and they return if they pass. This also ends their GPU holds, and signs
    off a burn-in.
    """
    if gpu is None:
        result = api.release(nodes, why=why, force=force)
    else:
        result = api.release_gpu(",".join(nodes), gpu, why=why)
    _show(result, as_json, about_nodes=True)


@click.command()
@click.argument("nodes", nargs=-1)
@click.option(
    "--at-once", type=click.IntRange(1), metavar="N", default=1, show_default=True, help="Nodes at a time."
)
@click.option(
    "--stop-after",
    type=click.IntRange(1),
    metavar="N",
    default=2,
    show_default=True,
    help="Stop once this many nodes have failed.",
)
@click.option("--cancel", is_flag=True, help="Stop: reboot no further node.")
@_WHY
@json_option
def reboot(
    nodes: tuple[str, ...], at_once: int, stop_after: int, cancel: bool, why: str, as_json: bool
) -> None:
    """Reboot nodes a few at a time.

    Each of NODES finishes its jobs first, and returns only after it has passed.
    """
    if cancel == bool(nodes):
        raise click.UsageError("give either NODES or --cancel")
    if cancel:
        result = api.cancel_reboot(why=why)
    else:
        result = api.reboot(nodes, at_once=at_once, stop_after=stop_after, why=why)
    _show(result, as_json, about_nodes=not cancel)


@click.command("burn-in")
@_NODES
@click.option(
    "--passes",
    type=click.IntRange(1, 10_000),
    metavar="N",
    default=3,
    show_default=True,
    help="How many full-level tests each node must pass.",
)
@click.option(
    "--duration",
    type=click.IntRange(1, 86400),
    metavar="SECONDS",
    help="GPU load in each pass. By default, as at level full.",
)
@click.option("--sign-off", is_flag=True, help="After its last pass, a node waits for `gpucheck release`.")
@_WHY
@_FORCE
@json_option
def burn_in(
    nodes: tuple[str, ...],
    passes: int,
    duration: int | None,
    sign_off: bool,
    why: str,
    force: bool,
    as_json: bool,
) -> None:
    """Soak nodes before they take jobs.

    NODES are drained until they have had all their passes. A node that fails is held, and a burn-in
    that is already under way goes on.
    """
    result = api.burn_in(nodes, passes=passes, duration=duration, sign_off=sign_off, why=why, force=force)
    _show(result, as_json, about_nodes=True)


@click.command()
@click.argument("checks", nargs=-1, required=True)
@click.option("--nodes", "-w", multiple=True, help="Only on these nodes. By default, on all.")
@_UNTIL
@_LIFT
@_WHY
@json_option
def silence(
    checks: tuple[str, ...], nodes: tuple[str, ...], until: float | None, lift: bool, why: str, as_json: bool
) -> None:
    """Stop some checks from draining nodes, for a time.

    Nothing is drained, reset or rebooted for CHECKS, which may be globs such as 'port-*'.
    """
    _show(api.silence(checks, nodes=nodes, until=until, lift=lift, why=why), as_json, about_nodes=False)


@click.command()
@_UNTIL
@_LIFT
@_WHY
@json_option
def pause(until: float | None, lift: bool, why: str, as_json: bool) -> None:
    """Stop all automatic action, of hooks and of the sweeper.

    The pause lasts until a time, or until --lift.
    """
    _show(api.pause(until=until, lift=lift, why=why), as_json, about_nodes=False)


def _show(result: "Overruling", as_json: bool, about_nodes: bool) -> None:
    notices(result.notices)
    if as_json:
        print_json(result.to_json())
    elif not about_nodes:
        print_paragraph(result.message)
    elif result.nodes:
        print_paragraph(f"{hostlist.fold(result.nodes)}: {result.message}")
    finish(result.status)
