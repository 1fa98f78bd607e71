"""`gpucheck hold`, `release`, `burn-in`, `silence` and `pause`. Each acts through Slurm, and is recorded."""

import getpass
import math
import os
import time
from collections.abc import Callable, Sequence

import click

from slurm_gpucheck.cli.output import finish, json_option, notice, print_json, print_line
from slurm_gpucheck.cli.settings import connect, load_config
from slurm_gpucheck.cli.times import Moment
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import DEEP_CHECKS
from slurm_gpucheck.drain import overrides
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.model.results import SCHEMA, Status
from slurm_gpucheck.model.text import clock, suggestion
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper import reasons
from slurm_gpucheck.system import hostlist
from slurm_gpucheck.system.locations import node_name

_WHY = click.option("--why", "--reason", "-m", default="", help="Why, for the record.")
_FORCE = click.option("--force", is_flag=True, help="Also take over a node that a person has drained.")
_UNTIL = click.option(
    "--until", "--for", type=Moment(ahead=True), help="A time such as 2030-01-31T08:00, or a span such as 4h."
)
_LIFT = click.option("--lift", "--off", is_flag=True, help="End it now.")


def _who() -> str:
    return os.environ.get("SUDO_USER") or getpass.getuser()


def _signed(why: str) -> str:
    return f"by {_who()}" + f": {why}" * bool(why)


def _done(
    kind: Kind,
    nodes: Sequence[str],
    text: str,
    why: str,
    as_json: bool,
    check: str | None = None,
    skipped: bool = False,
) -> None:
    from slurm_gpucheck.history.store import History

    try:
        message = ": ".join(filter(None, [text, why]))
        History().add(*(Event(time.time(), node, kind, message, check, actor=_who()) for node in nodes))
    except GpucheckError as error:
        notice(f"done, but not in the history: {error}")
    status, named = Status.UNKNOWN if skipped else Status.PASS, [node for node in nodes if node]
    if as_json:
        print_json(
            {
                "schema": SCHEMA,
                "status": status.value,
                "done": kind.value,
                "nodes": named,
                "check": check,
                "by": _who(),
                "why": why,
                "message": text,
            }
        )
    elif nodes:
        print_line(*[f"{hostlist.fold(named)}:"] * bool(named), text)
    finish(status)


def _nodes(config: Config, hosts: Sequence[str], force: bool) -> tuple[list[Node], bool]:
    """Those that we may write to, and whether any was left to its person."""
    names = hostlist.expand(",".join(hosts))
    nodes = connect(config).nodes(names)
    if missing := set(names) - {node.name for node in nodes}:
        raise GpucheckError(f"Slurm has no node {hostlist.fold(missing)}")
    theirs = [
        n for n in nodes if n.out_of_service and not n.our_reason and not (force and "down" not in n.states)
    ]
    for node in theirs:
        owner = node.reason_user or "a person"
        notice(f"{node.name} stays as {owner} left it ({node.reason}); --force takes over a drain")
    return [node for node in nodes if node not in theirs], bool(theirs)


def _write(config: Config, nodes: Sequence[Node], reason_for: Callable[[Node], str]) -> list[str]:
    """Each node is read afresh, so that a reason given in the meantime stays."""
    slurm, groups, written = connect(config), dict[str, list[Node]](), list[str]()
    for node in nodes:
        groups.setdefault(reason_for(node), []).append(node)
    for reason, group in groups.items():
        before = {node.name: node.reason for node in group}
        fresh = slurm.nodes(list(before))
        if names := [
            n.name for n in fresh if not n.out_of_service or n.our_reason or n.reason == before[n.name]
        ]:
            slurm.drain(names, reason)
            written += names
    return written


def _cause(node: Node) -> str | None:
    return node.our_reason.check if node.our_reason else None


@click.command()
@click.argument("nodes", nargs=-1, required=True)
@_WHY
@_FORCE
@json_option
def hold(nodes: tuple[str, ...], why: str, force: bool, as_json: bool) -> None:
    """Keep NODES out of service, untested, until `gpucheck release`."""
    config = load_config()
    found, skipped = _nodes(config, nodes, force)
    held = _write(config, found, lambda node: str(Reason(reasons.HELD, _signed(why), _cause(node))))
    _done(Kind.HELD, held, "held until it is released", why, as_json, skipped=skipped)


@click.command()
@click.argument("nodes", nargs=-1, required=True)
@_WHY
@_FORCE
@json_option
def release(nodes: tuple[str, ...], why: str, force: bool, as_json: bool) -> None:
    """Forget the latched faults of NODES, and have the sweeper test them now. They return if they pass."""
    from slurm_gpucheck.node import state
    from slurm_gpucheck.remote.steps import Steps

    config = load_config()
    found, skipped = _nodes(config, nodes, force)
    remote = [node.name for node in found if node.answers and node.name != node_name()]
    answers = Steps(config).each(remote, {"op": "repaired", "clear": True, "proven": False}, 15)
    cleared = {name for name, answer in answers.items() if not answer.problem}
    if any(node.name == node_name() for node in found):
        state.clear_latches()
        cleared.add(node_name())
    for node in (node for node in found if node.name not in cleared):
        problem = answers[node.name].problem if node.name in answers else "it does not answer"
        later = "; a pass will clear them" * node.out_of_service
        notice(f"the latched faults of {node.name} are not cleared yet: {problem}{later}")

    def reason_for(node: Node) -> str:
        latched = f"{reasons.NOT_CLEARED} " * (node.name not in cleared)
        return str(Reason(reasons.RELEASED, latched + _signed(why), _cause(node)))

    released = {*_write(config, [node for node in found if node.out_of_service], reason_for), *cleared}
    text = (
        "released: latched faults are forgotten, and a drained node returns when it passes the sweeper's test"
    )
    _done(Kind.RELEASED, sorted(released), text, why, as_json, skipped=skipped or len(released) < len(found))


@click.command("burn-in")
@click.argument("nodes", nargs=-1, required=True)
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
    from slurm_gpucheck.config.deep import DeepSettings

    config = load_config()
    found, skipped = _nodes(config, nodes, force)
    plan = reasons.BurnIn(0, passes, duration or math.ceil(config.section(DeepSettings).full_seconds))
    if faulty := [node.name for node in found if node.our_reason and not reasons.BurnIn.of(node.our_reason)]:
        notice(f"{hostlist.fold(faulty)} stay(s) out for a fault or a hold, which a burn-in does not clear")
    begun = _write(config, [node for node in found if not node.our_reason], lambda node: str(plan))
    text = f"burn-in: the sweeper runs {passes} pass(es) of {plan.seconds} s"
    _done(Kind.TESTING, begun, text, why, as_json, skipped=skipped or bool(faulty))


@click.command()
@click.argument("check")
@_UNTIL
@_LIFT
@_WHY
@json_option
def silence(check: str, until: float | None, lift: bool, why: str, as_json: bool) -> None:
    """Have nothing drained, reset or rebooted for CHECK until a time."""
    from slurm_gpucheck.checks.registry import all_checks
    from slurm_gpucheck.node import boot_proof

    config, check = load_config(), check.lower()
    if check not in (known := [*all_checks(), *config.commands, *DEEP_CHECKS, boot_proof.CHECK]) and not lift:
        raise GpucheckError(f"no check {check!r:.60}; {suggestion(check, known)}")
    if not lift and until is None:
        raise click.UsageError("give --until, or --lift. To turn a check off for good, set its mode")
    _override(config, check, None if lift else until, why, as_json)


@click.command()
@_UNTIL
@_LIFT
@_WHY
@json_option
def pause(until: float | None, lift: bool, why: str, as_json: bool) -> None:
    """Stop all automatic action, of hooks and of the sweeper, until a time or until --lift."""
    _override(load_config(), "", None if lift else until or math.inf, why, as_json)


def _override(config: Config, check: str, until: float | None, why: str, as_json: bool) -> None:
    what = f"the silence of {check}" if check else "the pause"
    if until is None:
        if not overrides.lift(connect(config), check):
            raise GpucheckError(f"{what} is not in force")
        _done(
            Kind.UNSILENCED if check else Kind.UNPAUSED,
            [""],
            f"{what} is lifted",
            why,
            as_json,
            check or None,
        )
    else:
        overrides.impose(connect(config), overrides.Override(check, until))
        text = f"{f'{check} is silenced' if check else 'paused'} until {clock(until)}"
        _done(Kind.SILENCED if check else Kind.PAUSED, [""], text, why, as_json, check or None)
