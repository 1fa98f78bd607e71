"""`hold --gpu`: one GPU out of service, and the node's others at work."""

import math
import time
from collections.abc import Sequence

from slurm_gpucheck.api.context import connect, load_config
from slurm_gpucheck.api.orders import Overruling, named_nodes, recorded, who
from slurm_gpucheck.config import Config
from slurm_gpucheck.drain import ownership
from slurm_gpucheck.drain.door import Door
from slurm_gpucheck.drain.gpu_holds import HeldNode
from slurm_gpucheck.history.model import Event, Kind
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.gpu_hold import GpuHold
from slurm_gpucheck.model.reason import HELD, Reason
from slurm_gpucheck.model.results import Action
from slurm_gpucheck.model.text import clock, counted
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.remote.task import R, Task
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper import gpu_hold_tasks
from slurm_gpucheck.sweeper.gpu_hold_tasks import IdentifyGpu, StoreHolds

DEFAULT_SECONDS = 7 * 86400


def hold_gpu(
    node: str,
    gpu: str | int,
    *,
    until: float | None = None,
    why: str = "",
    force: bool = False,
    config: Config | None = None,
) -> Overruling:
    """Keeps jobs off one GPU until a Unix time, by default for a week, and excuses that card's faults.

    `gpu` is a number, a PCI address, a serial or a UUID. A node that is out for a fault gets a new test.
    With `force`, so does one that is held as a whole.
    """
    config = config or load_config()
    slurm = connect(config)
    target = _one_node(slurm, node)
    held = HeldNode(slurm, target.name)
    try:
        _verify_shareable(slurm, target)
        end = float(math.ceil(until or time.time() + DEFAULT_SECONDS))
        hold = _ask(config, target, IdentifyGpu(str(gpu), target.gpus, end))
        others = [each for each in held.holds() if each.address != hold.address]
        if len(others) + 1 >= target.gpus:
            raise GpucheckError("no GPU would be left at work")
    except GpucheckError as error:
        whole = f"`gpucheck hold {target.name}` holds the whole node"
        raise GpucheckError(f"cannot hold one GPU of {target.name}: {error}. {whole}") from None
    problem = _impose(config, held, target, hold)
    text = f"{hold.label} is held until {clock(hold.until)}"
    if target.out_of_service:
        outlook = _return_the_others(Door(config, slurm), target, hold, force)
    elif problem:
        outlook = f"The node takes no new job for now, as {problem}. The sweeper opens it as soon as it can"
    else:
        usable = counted(target.gpus - len(others) - 1, "GPU")
        outlook = f"Jobs can still get {usable}, but not the whole node"
    result = Overruling(Kind.GPU_HELD, f"{text}. {outlook}", who(), why, (target.name,))
    return recorded(result, [_event(result, hold, text)])


def _impose(config: Config, held: HeldNode, node: Node, hold: GpuHold) -> str:
    """Returns why the node stays closed to jobs, or nothing. After an error, all is as it was."""
    before = held.holds()
    try:
        held.raise_guard([*before, hold])
        held.add(hold)
        _ask(config, node, StoreHolds(tuple(held.holds())))
        return _reopen(held, node)
    except GpucheckError:
        held.remove([hold])
        for earlier in before:
            held.add(earlier)
        _reopen(held, node)
        _ask(config, node, StoreHolds(tuple(before)))
        raise


def release_gpu(node: str, gpu: str | int, *, why: str = "", config: Config | None = None) -> Overruling:
    """Ends the hold of one GPU, named as `status` shows it. If the card is still faulty, the node drains."""
    config = config or load_config()
    slurm = connect(config)
    target = _one_node(slurm, node)
    holds, name = HeldNode(slurm, target.name).holds(), str(gpu).strip().lower().removeprefix("gpu")
    chosen = [hold for hold in holds if name in (str(hold.number), hold.address, hold.card.lower() or None)]
    if not chosen:
        those = ", ".join(hold.label for hold in holds) or "none"
        raise GpucheckError(f"GPU {gpu!r:.60} of {target.name} is not held; held there: {those}")
    return end_holds(config, slurm, target, chosen, why)


def end_holds(config: Config, slurm: Slurm, node: Node, holds: Sequence[GpuHold], why: str) -> Overruling:
    """A node that cannot be told keeps its holds, as its prolog would go on refusing those GPUs."""
    held = HeldNode(slurm, node.name)
    remaining = StoreHolds(tuple(hold for hold in held.holds() if hold not in holds))
    labels = ", ".join(hold.label for hold in holds)
    result = Overruling(Kind.GPU_RELEASED, f"jobs can get {labels} again", who(), why, (node.name,))
    try:
        _ask(config, node, remaining)
    except GpucheckError as error:
        notice = f"{labels} of {node.name} stays held, as the node could not be told: {error}"
        return result._replace(nodes=(), is_complete=False, notices=(notice,))
    held.remove(holds)
    _ask(config, node, remaining)  # the sweeper may have sent the old holds in between
    _reopen(held, node)
    return recorded(result, [_event(result, hold, f"{hold.label} is no longer held") for hold in holds])


def _reopen(held: HeldNode, node: Node) -> str:
    """Makes the holders and the guard fit the holds. Returns why a node in service stays closed."""
    holds = held.holds()
    if holds and node.out_of_service:
        held.step_aside(holds)
        return ""
    return held.settle(node, holds)


def _one_node(slurm: Slurm, hosts: str) -> Node:
    nodes = named_nodes(slurm, hosts)
    if len(nodes) > 1:
        raise GpucheckError("--gpu takes one node")
    return nodes[0]


def _verify_shareable(slurm: Slurm, node: Node) -> None:
    if not node.gpus:
        raise GpucheckError("slurm.conf gives it no Gres=gpu, so Slurm cannot keep a job off a GPU")
    if slurm.site_config().text("SelectType").endswith("linear"):
        raise GpucheckError("with select/linear, Slurm gives a job whole nodes")
    if not node.partitions:
        raise GpucheckError("none of its partitions is up")
    if not slurm.sharing_partitions(node.partitions):
        raise GpucheckError("its partition gives each job, or each user, the whole node")


def _ask(config: Config, node: Node, task: Task[R]) -> R:
    if not node.answers:
        raise GpucheckError("it does not answer")
    answer = Steps(config).each([node.name], task, gpu_hold_tasks.SECONDS)[node.name]
    if answer.value is None:
        raise GpucheckError(answer.problem)
    return answer.value


def _return_the_others(door: Door, node: Node, hold: GpuHold, force: bool) -> str:
    """Has the sweeper test a node that we drained. It owes all that it owed. Returns what happens next."""
    claim = ownership.our_claim(node)
    if claim is None:
        return f"The node stays out as it was left ({node.reason})"
    if claim.word == HELD and not force:
        return "The whole node is held too: add --force to have its other GPUs tested and returned"

    def reason_for(fresh: Node) -> Reason | None:
        fault = ownership.our_claim(fresh)
        if fault is None or not (fault.action or (fault.word == HELD and force)):
            return None
        text = f"GPU{hold.number} is held by {who()}, so the others are tested"
        retest = Reason(Action.RECHECK.value, text, fault.check, out_since=fault.out_since)
        return retest.owing(fault.owed)

    door.overrule([node], reason_for)
    return "The sweeper tests the other GPUs, and returns the node if they pass"


def _event(result: Overruling, hold: GpuHold, text: str) -> Event:
    message = f"{text}: {result.why}" if result.why else text
    event = Event(time.time(), result.nodes[0], result.done, message, actor=result.by)
    return event._replace(serial=hold.card or None, device=hold.address)
