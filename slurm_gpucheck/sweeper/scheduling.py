"""Starting the tests and the reboots that are due."""

import threading
from collections.abc import Mapping
from functools import partial

from slurm_gpucheck.drain import suspects
from slurm_gpucheck.model.incident import Incident, Stage
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.slurm.placement import Placement
from slurm_gpucheck.sweeper import partners, planning, policy, treatment
from slurm_gpucheck.sweeper.planning import Batch
from slurm_gpucheck.sweeper.test_run import TESTED, TestRun
from slurm_gpucheck.sweeper.view import View
from slurm_gpucheck.sweeper.workers import FAILED, IDLE_TEST, REBOOT, SUSPECT_TEST, TEST

_EXCUSE = "excuse"  # a test of a node that a storm drained past the cap


def start_what_is_due(view: View) -> bool:
    """Returns whether a due node is in a state that usually passes in a moment."""
    at, workers = view.at, view.workers
    cap = view.context.breaker.cap(len(view.nodes))
    excused = planning.excess(view.incidents.values(), at, cap)
    due = [
        (view.nodes[name], incident)
        for name, incident in view.free_incidents().items()
        if _is_due(view, incident, name in excused)
    ]
    ready = [(node, incident) for node, incident in due if _can_start(view, node)]
    to_test = [(node, incident) for node, incident in ready if not _goes_to_a_reboot(view, node, incident)]
    room = at.settings.max_nodes - len(workers.nodes_in(TEST, IDLE_TEST, SUSPECT_TEST))
    placement = Placement(view.context.slurm)
    batches = list(planning.batches(to_test, at, room, excused, placement))
    workers.note_try(_EXCUSE, [name for batch in batches for name in batch.incidents if name in excused])
    batches += _suspects(view, room - len(to_test))
    if not batches and at.settings.idle_test_hours and _has_time_for_idle_nodes(view, room, cap):
        batches += _overdue(view, placement)
    _start_tests(view, batches, placement)
    return any(planning.is_unsettled(node) for node, _ in due)


def _is_due(view: View, incident: Incident, is_excused: bool) -> bool:
    if incident.stage is not Stage.WAITING:
        return False
    if is_excused and view.workers.may_try(_EXCUSE, incident.node, view.at.settings.max_retry_seconds):
        return True
    return incident.due <= (view.workers.horizon or view.at.now)


def _can_start(view: View, node: Node) -> bool:
    rest_after_an_error = view.at.settings.retry_seconds / 10
    if planning.obstacle(node, view.reserved):
        return False
    return view.workers.may_try(FAILED, node.name, rest_after_an_error)


def _goes_to_a_reboot(view: View, node: Node, incident: Incident) -> bool:
    """Starts the reboot that the node needs, unless too many nodes are rebooting: then it waits."""
    remedy = policy.next_remedy(incident, view.at)
    if not (remedy and remedy.reboots and node.idle):
        return False
    rebooting = {name for name, each in view.incidents.items() if each.stage is Stage.REBOOTING}
    if len(rebooting | view.workers.nodes_in(REBOOT)) < view.at.settings.max_rebooting:
        view.workers.start(REBOOT, partial(treatment.reboot, view.context, remedy, incident), [node.name])
    return True


def _suspects(view: View, room: int) -> list[Batch]:
    """Each gets a job of its own, and partners if the suite wants some."""
    batches = []
    for name, reservation in suspects.reserved(view.reservations).items():
        node = view.nodes.get(name)
        if (
            node
            and node.idle
            and not node.out_of_service
            and name not in view.busy
            and _can_start(view, node)
        ):
            batches.append(planning.suite_for([node], view.at)._replace(replaces=(reservation,)))
    return batches[: max(0, room)]


def _has_time_for_idle_nodes(view: View, room: int, cap: int) -> bool:
    """A capful of failures stops them, or a wrong floor would work its way through the cluster."""
    at = view.at
    failing = [incident for incident in view.incidents.values() if incident.reason.check in at.checks.deep]
    is_calm = not at.storms and len(failing) < cap
    return is_calm and room >= at.settings.idle_test_nodes and not view.workers.is_running(IDLE_TEST)


def _overdue(view: View, placement: Placement) -> list[Batch]:
    at, context = view.at, view.context
    idle = [n for n in _idle_nodes(view) if view.workers.may_try(FAILED, n.name, at.settings.retry_seconds)]
    tested = context.archive.read(lambda history: history.notes(TESTED), None)
    if not idle or tested is None or context.archive.trouble:
        return []
    at = at._replace(now=view.workers.horizon or at.now)
    overdue = planning.overdue(idle, tested, at)
    if not overdue:
        return []
    wanted = planning.wanted_partitions(context.slurm.pending_jobs())
    batch = planning.idle_test(overdue, wanted, at, placement)
    return [batch] if batch else []


def _idle_nodes(view: View) -> list[Node]:
    unavailable = view.busy | view.reserved.keys() | view.incidents.keys()
    return [node for node in view.nodes.values() if node.available and node.name not in unavailable]


def _start_tests(view: View, batches: list[Batch], placement: Placement) -> None:
    # Those that cannot pass without partners get them first.
    for batch in sorted(batches, key=lambda each: not partners.owes_a_check_across_nodes(each, view.at)):
        is_idle_test = not batch.incidents and not batch.replaces
        wanted = 0 if is_idle_test else partners.partners_wanted(batch, placement, view.at)
        if wanted and view.at.settings.borrow:
            lent = view.workers.nodes_in()
            idle = [n for n in _idle_nodes(view) if partners.can_be_borrowed(n) and n.name not in lent]
            batch = partners.with_partners(batch, idle, wanted, placement)
        elif wanted:
            batch = batch._replace(no_partner_cause="[sweeper] borrow is off")
        switches = {node.name: placement.switch_of(node) for node in (*batch.nodes, *batch.partners)}
        _start_test(view, batch, {name: switch for name, switch in switches.items() if switch})


def _start_test(view: View, batch: Batch, switches: Mapping[str, str]) -> None:
    kind = TEST
    if not batch.incidents:
        kind = SUSPECT_TEST if batch.replaces else IDLE_TEST
    stop = threading.Event()
    test = TestRun(view.context, batch, switches, stop)
    view.workers.start(kind, lambda _: test.run(), batch.everyone, test.fence.name, stop)
