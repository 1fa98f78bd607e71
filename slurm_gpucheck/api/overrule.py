"""A person's word: `hold`, `release`, `burn_in`, `silence` and `pause`. Each acts through Slurm."""

import getpass
import math
import os
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.checks.registry import all_checks
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.deep import DeepSettings
from slurm_gpucheck.drain import overrides, ownership
from slurm_gpucheck.drain.door import Door
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.reason import HELD, RELEASED, STILL_LATCHED, BurnIn, Reason
from slurm_gpucheck.model.results import SCHEMA, Status
from slurm_gpucheck.model.text import clock, suggestion
from slurm_gpucheck.node import boot_proof, latches
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper.node_tasks import ClearLatches
from slurm_gpucheck.system import hostlist
from slurm_gpucheck.system.locations import node_name

Hosts = str | Sequence[str]  # a host list, or several
_CLEAR_SECONDS = 15.0


class Overruling(NamedTuple):
    """What was done. It is recorded in the history, with who did it and why."""

    done: Kind
    message: str
    by: str
    why: str
    nodes: tuple[str, ...] = ()
    check: str | None = None
    is_complete: bool = True  # False if a node was left as it was
    notices: tuple[str, ...] = ()

    @property
    def status(self) -> Status:
        return Status.PASS if self.is_complete else Status.UNKNOWN

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "status": self.status.value,
            "done": self.done.value,
            "nodes": list(self.nodes),
            "check": self.check,
            "by": self.by,
            "why": self.why,
            "message": self.message,
        }


def hold(nodes: Hosts, *, why: str = "", force: bool = False, config: Config | None = None) -> Overruling:
    """Keeps nodes out of service, untested, until `release`. `force` takes over a person's drain."""
    selection = _Selection(config or load_config(), nodes, force)

    def reason_for(node: Node) -> Reason:
        fault = ownership.our_claim(node)
        if fault is None:
            return Reason(HELD, _signed(why))
        return Reason(HELD, _signed(why), fault.check).owing(fault.owed)

    held = selection.door.overrule(selection.nodes, reason_for, force)
    return selection.recorded(Kind.HELD, held, "held until it is released", why)


def release(nodes: Hosts, *, why: str = "", force: bool = False, config: Config | None = None) -> Overruling:
    """Waives what nodes owe, forgets their latched faults, and has the sweeper test them now."""
    selection = _Selection(config or load_config(), nodes, force)
    cleared = _clear_latches(selection)

    def reason_for(node: Node) -> Reason | None:
        if not node.out_of_service:
            return None
        fault = ownership.our_claim(node)
        text = _signed(why) if node.name in cleared else f"{STILL_LATCHED} {_signed(why)}"
        if fault and fault.word == RELEASED:  # only a reason that differs makes the test due again
            text += f", again at {time.strftime('%H:%M:%S')}"
        return Reason(RELEASED, text, fault.check if fault else None)

    released = {*selection.door.overrule(selection.nodes, reason_for, force), *cleared}
    text = (
        "released: latched faults are forgotten, and a drained node returns when it passes the sweeper's test"
    )
    return selection.recorded(Kind.RELEASED, sorted(released), text, why)


def burn_in(
    nodes: Hosts,
    *,
    passes: int = 3,
    duration: int | None = None,
    why: str = "",
    force: bool = False,
    config: Config | None = None,
) -> Overruling:
    """Drains nodes until the sweeper has soaked them, with `duration` seconds of GPU load in each pass."""
    config = config or load_config()
    selection = _Selection(config, nodes, force)
    plan = BurnIn(0, passes, duration or math.ceil(config.section(DeepSettings).full_seconds))
    claims = {node.name: claim for node in selection.nodes if (claim := ownership.our_claim(node))}
    if faulty := [name for name, claim in claims.items() if not claim.burn_in]:
        selection.notices.append(
            f"{hostlist.fold(faulty)} stay(s) out for a fault or a hold, which a burn-in does not clear"
        )
    selection.nodes = [node for node in selection.nodes if node.name not in claims]
    selection.is_complete = selection.is_complete and not faulty

    def reason_for(node: Node) -> Reason | None:
        return None if ownership.our_claim(node) else plan.reason

    begun = selection.door.overrule(selection.nodes, reason_for, force)
    text = f"burn-in: the sweeper runs {passes} pass(es) of {plan.seconds} s"
    return selection.recorded(Kind.TESTING, begun, text, why)


def silence(
    check: str, *, until: float | None = None, lift: bool = False, why: str = "", config: Config | None = None
) -> Overruling:
    """Has nothing drained, reset or rebooted for a check until a Unix time, or lifts that."""
    from slurm_gpucheck.deep.registry import all_deep_checks

    config, check = config or load_config(), check.lower()
    if lift:
        _lift(config, check, f"the silence of {check}")
        return _recorded(
            Overruling(Kind.UNSILENCED, f"the silence of {check} is lifted", _who(), why, (), check)
        )
    known = [*all_checks(), *config.commands, *all_deep_checks(config), boot_proof.CHECK]
    if check not in known:
        raise GpucheckError(f"no check {check!r:.60}; {suggestion(check, known)}")
    if until is None:
        raise GpucheckError("give --until, or --lift. To turn a check off for good, set its mode")
    overrides.impose(connect(config), overrides.Override(check, until))
    text = f"{check} is silenced until {clock(until)}"
    return _recorded(Overruling(Kind.SILENCED, text, _who(), why, (), check))


def pause(
    *, until: float | None = None, lift: bool = False, why: str = "", config: Config | None = None
) -> Overruling:
    """Stops all automatic action until a Unix time, or until it is lifted."""
    config = config or load_config()
    if lift:
        _lift(config, "", "the pause")
        return _recorded(Overruling(Kind.UNPAUSED, "the pause is lifted", _who(), why))
    overrides.impose(connect(config), overrides.Override("", until or math.inf))
    return _recorded(Overruling(Kind.PAUSED, f"paused until {clock(until or math.inf)}", _who(), why))


class _Selection:
    """Of the nodes that a person has named, those that we may write to."""

    def __init__(self, config: Config, hosts: Hosts, force: bool) -> None:
        self.config, self.door = config, Door(config, connect(config))
        names = hostlist.expand(hosts if isinstance(hosts, str) else ",".join(hosts))
        found = self.door.slurm.nodes(names)
        if missing := set(names) - {node.name for node in found}:
            raise GpucheckError(f"Slurm has no node {hostlist.fold(missing)}")
        self.nodes: list[Node] = []
        self.notices: list[str] = []
        for node in found:
            is_theirs = node.out_of_service and ownership.our_claim(node) is None
            if is_theirs and (not force or "down" in node.states):
                owner = node.reason_user or "a person"
                self.notices.append(
                    f"{node.name} stays as {owner} left it ({node.reason}); --force takes over a drain"
                )
            else:
                self.nodes.append(node)
        self.is_complete = len(self.nodes) == len(found)

    def recorded(self, done: Kind, names: Sequence[str], message: str, why: str) -> Overruling:
        is_complete = self.is_complete and len(names) == len(self.nodes)
        result = Overruling(done, message, _who(), why, tuple(names), None, is_complete, tuple(self.notices))
        return _recorded(result) if names else result


def _clear_latches(selection: _Selection) -> set[str]:
    """Returns the nodes on which that worked."""
    remote = [node.name for node in selection.nodes if node.answers and node.name != node_name()]
    answers = Steps(selection.config).each(remote, ClearLatches(), _CLEAR_SECONDS)
    cleared = {name for name, answer in answers.items() if not answer.problem}
    for node in selection.nodes:
        if node.name == node_name():
            latches.clear()
            cleared.add(node.name)
        elif node.name not in cleared:
            problem = answers[node.name].problem if node.name in answers else "it does not answer"
            later = "; its test will clear them" if node.out_of_service else ""
            selection.notices.append(
                f"the latched faults of {node.name} are not cleared yet: {problem}{later}"
            )
    return cleared


def _lift(config: Config, check: str, what: str) -> None:
    if not overrides.lift(connect(config), check):
        raise GpucheckError(f"{what} is not in force")


def _recorded(result: Overruling) -> Overruling:
    message = f"{result.message}: {result.why}" if result.why else result.message
    events = [
        Event(time.time(), node, result.done, message, result.check, actor=result.by)
        for node in result.nodes or [""]
    ]
    try:
        History().add(*events)
    except GpucheckError as error:
        return result._replace(notices=(*result.notices, f"done, but not in the history: {error}"))
    return result


def _who() -> str:
    return os.environ.get("SUDO_USER") or getpass.getuser()


def _signed(why: str) -> str:
    return f"by {_who()}: {why}" if why else f"by {_who()}"
