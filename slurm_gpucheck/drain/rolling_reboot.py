"""A rolling reboot's plan. It is kept in Slurm, so it outlives the sweeper and its history.

gpucheck-reboot.AT_ONCE.STOP_AFTER    a marker, years ahead, on all nodes of the plan
gpucheck-reboot-queue                 another, on those that have not begun
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from slurm_gpucheck.drain import extra, ownership
from slurm_gpucheck.model.reason import MAINTENANCE, TESTING, Reason
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import RESERVATION_PREFIX, Node, Reservation
from slurm_gpucheck.system.hostlist import expand

REASON = Reason(MAINTENANCE, "rolling reboot", MAINTENANCE)
_PREFIX = f"{RESERVATION_PREFIX}reboot."
_QUEUE = f"{RESERVATION_PREFIX}reboot-queue"
_PLAN = re.compile(rf"{re.escape(_PREFIX)}(\d+)\.(\d+)")


class Plan(NamedTuple):
    nodes: Sequence[str]
    queue: Sequence[str]
    at_once: int
    stop_after: int  # this many nodes that are out for a fault after their reboot

    @property
    def name(self) -> str:
        return f"{_PREFIX}{self.at_once}.{self.stop_after}"


class Progress(NamedTuple):
    waiting: list[str]
    under_way: list[str]
    done: list[str]
    failed: list[str]
    left_out: list[str]  # out of service for another cause, and not touched


def current(reservations: Sequence[Reservation]) -> Plan | None:
    for reservation in reservations:
        if found := _PLAN.fullmatch(reservation.name):
            queue = next((expand(each.nodes) for each in reservations if each.name == _QUEUE), [])
            return Plan(expand(reservation.nodes), queue, int(found[1]), int(found[2]))
    return None


def begin(slurm: Slurm, plan: Plan) -> None:
    """The queue comes first, as a plan with none would read as done."""
    end(slurm)
    slurm.reserve_far_ahead(_QUEUE, plan.nodes)
    slurm.reserve_far_ahead(plan.name, plan.nodes)


def take_from_queue(slurm: Slurm, plan: Plan, begun: Collection[str]) -> None:
    remaining = [name for name in plan.queue if name not in begun]
    if not remaining:
        slurm.delete_reservation(_QUEUE)
    else:
        slurm.set_reservation_nodes(_QUEUE, remaining)


def end(slurm: Slurm) -> None:
    names = [each.name for each in slurm.reservations() if each.name == _QUEUE or _PLAN.fullmatch(each.name)]
    for name in sorted(names, key=lambda name: name == _QUEUE):
        slurm.delete_reservation(name)


def progress(plan: Plan, nodes: Mapping[str, Node]) -> Progress:
    found, queue = Progress([], [], [], [], []), set(plan.queue)
    for node in (nodes[name] for name in plan.nodes if name in nodes):
        claim = _claim(node)
        if claim and claim.word in (MAINTENANCE, TESTING):
            is_its_turn = claim.word == MAINTENANCE or node.name not in queue
            (found.under_way if is_its_turn else found.left_out).append(node.name)
        elif not claim and not node.out_of_service:
            (found.waiting if node.name in queue else found.done).append(node.name)
        elif claim and node.name not in queue:
            found.failed.append(node.name)
        else:
            found.left_out.append(node.name)
    return found


def _claim(node: Node) -> Reason | None:
    """The copy of our reason also shows a node that is undrained for its test, or under test."""
    claim = ownership.our_claim(node)
    if not node.out_of_service or (claim and claim.word == TESTING):
        return extra.saved_reason(node) or claim
    return claim
