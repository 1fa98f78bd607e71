"""A person's word: `hold`, `release`, `burn_in`, `silence` and `pause`. Each acts through Slurm."""

import fnmatch
import math
import time
from collections.abc import Sequence

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.api.gpu_hold import end_holds
from slurm_gpucheck.api.orders import Hosts, Overruling, as_list, named_nodes, recorded, who
from slurm_gpucheck.checks.registry import all_checks
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.deep import DeepSettings
from slurm_gpucheck.drain import gpu_holds, overrides, ownership
from slurm_gpucheck.drain.door import Door
from slurm_gpucheck.drain.overrides import Overrides
from slurm_gpucheck.history.model import Kind
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.reason import HELD, PLANNED, RELEASED, STILL_LATCHED, BurnIn, Reason
from slurm_gpucheck.model.text import clock, counted, suggestion
from slurm_gpucheck.node import boot_proof, latches
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper.node_tasks import ClearLatches
from slurm_gpucheck.system import hostlist
from slurm_gpucheck.system.locations import node_name

_CLEAR_SECONDS = 15.0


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
    """Waives what nodes owe, forgets their latched faults, ends their GPU holds, and has them tested."""
    selection = _Selection(config or load_config(), nodes, force)
    gpu_holds_ended = _end_gpu_holds(selection, why)
    cleared = _clear_latches(selection)

    def reason_for(node: Node) -> Reason | None:
        if not node.out_of_service:
            return None
        fault = ownership.our_claim(node)
        text = _signed(why) if node.name in cleared else f"{STILL_LATCHED} {_signed(why)}"
        if fault and fault.awaits_sign_off:
            text = f"{text}, which signs off its burn-in"
        if fault and fault.word == RELEASED:  # only a reason that differs makes the test due again
            text += f", again at {time.strftime('%H:%M:%S')}"
        return Reason(RELEASED, text, fault.check if fault and fault.check not in PLANNED else None)

    released = {*selection.door.overrule(selection.nodes, reason_for, force), *cleared}
    text = (
        "released: latched faults are forgotten, and a drained node returns when it passes the sweeper's test"
    )
    if gpu_holds_ended:
        text += f"; the GPU holds of {hostlist.fold(gpu_holds_ended)} have ended"
    return selection.recorded(Kind.RELEASED, sorted(released), text, why)


def burn_in(
    nodes: Hosts,
    *,
    passes: int = 3,
    duration: int | None = None,
    sign_off: bool = False,
    why: str = "",
    force: bool = False,
    config: Config | None = None,
) -> Overruling:
    """Drains nodes until the sweeper has soaked them, with `duration` seconds of GPU load in each pass.

    With `sign_off`, a node that has passed stays out until `release`.
    """
    config = config or load_config()
    selection = _Selection(config, nodes, force)
    plan = BurnIn(0, passes, duration or math.ceil(config.section(DeepSettings).full_seconds), sign_off)
    claims = {node.name: claim for node in selection.nodes if (claim := ownership.our_claim(node))}
    if faulty := [name for name, claim in claims.items() if not claim.burn_in]:
        selection.notices.append(
            f"{hostlist.fold(faulty)}: out for a fault or a hold, which a burn-in does not clear"
        )
    if unsigned := [name for name, claim in claims.items() if claim.awaits_sign_off]:
        selection.notices.append(f"{hostlist.fold(unsigned)}: passed already; `gpucheck release` signs off")
    selection.nodes = [node for node in selection.nodes if node.name not in claims]
    selection.is_complete = selection.is_complete and not faulty

    def reason_for(node: Node) -> Reason | None:
        return None if ownership.our_claim(node) else plan.reason

    begun = selection.door.overrule(selection.nodes, reason_for, force)
    text = f"burn-in: the sweeper runs {counted(passes, 'pass')} of {plan.seconds} s"
    if sign_off:
        text += ", and then waits for you to sign off with `gpucheck release`"
    return selection.recorded(Kind.TESTING, begun, text, why)


def silence(
    checks: str | Sequence[str],
    *,
    nodes: Hosts = (),
    until: float | None = None,
    lift: bool = False,
    why: str = "",
    config: Config | None = None,
) -> Overruling:
    """Has nothing drained, reset or rebooted for some checks until a Unix time, or lifts that.

    `checks` are names or globs. `nodes` limits it to a host list.
    """
    config = config or load_config()
    slurm = connect(config)
    patterns = [word.strip().lower() for word in as_list(checks).split(",") if word.strip()]
    if not patterns:
        raise GpucheckError("name a check; `gpucheck checks` lists them")
    names = [node.name for node in named_nodes(slurm, nodes)] if nodes != () else []
    where = f" on {hostlist.fold(names)}" if names else ""
    notices: tuple[str, ...] = ()
    if lift:
        chosen = _lift_silences(slurm, patterns, names)
        done, text = Kind.UNSILENCED, f"the silence of {', '.join(chosen)} is lifted"
        if still := sorted(Overrides.at(time.time(), slurm.reservations()).silenced.intersection(chosen)):
            notices = (f"{', '.join(still)} is still silenced on all nodes; lift that without --nodes",)
    else:
        chosen = _checks_matching(patterns, config)
        if until is None:
            raise GpucheckError("give --until, or --lift. To turn a check off for good, set its mode")
        overrides.impose(slurm, chosen, until, names)
        verb = "is" if len(chosen) == 1 else "are"
        done, text = Kind.SILENCED, f"{', '.join(chosen)} {verb} silenced{where} until {clock(until)}"
    return recorded(Overruling(done, text, who(), why, tuple(names), tuple(chosen), notices=notices))


def _checks_matching(patterns: Sequence[str], config: Config) -> list[str]:
    from slurm_gpucheck.deep.registry import all_deep_checks

    known = [*all_checks(), *config.commands, *all_deep_checks(config), boot_proof.CHECK]
    chosen = []
    for pattern in patterns:
        matches = fnmatch.filter(known, pattern)
        if not matches:
            raise GpucheckError(f"no check {pattern!r:.60}; {suggestion(pattern, known)}")
        chosen += matches
    return list(dict.fromkeys(chosen))


def _lift_silences(slurm: Slurm, patterns: Sequence[str], nodes: Sequence[str]) -> list[str]:
    silenced = {override.check for override in overrides.listed(slurm.reservations())} - {overrides.PAUSE}
    matches = {check for pattern in patterns for check in fnmatch.filter(silenced, pattern)}
    lifted = overrides.lift(slurm, matches, nodes)
    if not lifted and nodes and matches:
        raise GpucheckError(
            f"{hostlist.fold(nodes)} has no silence of its own for {', '.join(sorted(matches))}; "
            "a silence for all nodes is lifted without --nodes"
        )
    if not lifted:
        raise GpucheckError(f"the silence of {', '.join(patterns)} is not in force")
    return lifted


def pause(
    *, until: float | None = None, lift: bool = False, why: str = "", config: Config | None = None
) -> Overruling:
    """Stops all automatic action until a Unix time, or until it is lifted."""
    config = config or load_config()
    if lift:
        if not overrides.lift(connect(config), [overrides.PAUSE]):
            raise GpucheckError("the pause is not in force")
        return recorded(Overruling(Kind.UNPAUSED, "the pause is lifted", who(), why))
    overrides.impose(connect(config), [overrides.PAUSE], until or math.inf)
    return recorded(Overruling(Kind.PAUSED, f"paused until {clock(until or math.inf)}", who(), why))


class _Selection:
    """Of the nodes that a person has named, those that we may write to."""

    def __init__(self, config: Config, hosts: Hosts, force: bool) -> None:
        self.config, self.door = config, Door(config, connect(config))
        found = named_nodes(self.door.slurm, hosts)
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
        result = Overruling(done, message, who(), why, tuple(names), (), is_complete, tuple(self.notices))
        return recorded(result) if names else result


def _end_gpu_holds(selection: _Selection, why: str) -> list[str]:
    """Returns the nodes that had some, and have none now."""
    slurm, ended = selection.door.slurm, []
    holds = gpu_holds.listed(slurm.reservations())
    for node in selection.nodes:
        if node.name in holds:
            result = end_holds(selection.config, slurm, node, holds[node.name], why)
            selection.notices += result.notices
            if result.is_complete:
                ended.append(node.name)
            else:
                selection.is_complete = False
    return ended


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


def _signed(why: str) -> str:
    return f"by {who()}: {why}" if why else f"by {who()}"
