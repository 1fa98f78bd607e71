"""One pass of the sweeper: read Slurm, bring the incidents up to date, and start what is due."""

import queue
from collections.abc import Callable, Mapping, Sequence, Set
from concurrent.futures import Executor
from functools import partial

from slurm_gpucheck.drain import extra, ownership
from slurm_gpucheck.model.incident import Incident, Stage
from slurm_gpucheck.model.reason import HELD
from slurm_gpucheck.slurm.model import Node, Reservation
from slurm_gpucheck.sweeper import duties, planning, scheduling, settlement, tracking
from slurm_gpucheck.sweeper.context import Context
from slurm_gpucheck.sweeper.situation import Situation, Step
from slurm_gpucheck.sweeper.storm_alarm import StormAlarm
from slurm_gpucheck.sweeper.view import Amendment, View
from slurm_gpucheck.sweeper.workers import IDLE_TEST, RECOVERY, SUSPECT_TEST, TEST, Workers
from slurm_gpucheck.system.hostlist import expand

_RECOVERY_RETRY_SECONDS = 5.0


class Sweeper:
    def __init__(self, context: Context, pool: Executor, wake: Callable[[], None] = lambda: None) -> None:
        self.context = context
        self.workers = Workers(context, pool, wake)
        self.is_unsettled = False  # a due node is in a state that usually passes in a moment
        self._storm_alarm = StormAlarm(context)
        self._amendments: queue.SimpleQueue[tuple[str, Amendment]] = queue.SimpleQueue()

    def one_pass(self) -> None:
        """Two Slurm calls, whatever the cluster's size; more only when something has to be done."""
        context = self.context
        self.is_unsettled = False
        self.workers.collect()  # before Slurm is read, so that the reading has all that they wrote
        listed, reservations = self._read_slurm()
        if context.lease:
            context.lease.confirm(reservations)
        self._storm_alarm.follow(listed, reservations)
        at = context.situation(reservations)
        context.monitor.observe(listed, paused=at.overrides.paused, storms=at.storms)
        nodes = {node.name: node for node in listed}
        fences = [reservation for reservation in reservations if reservation.is_fence]
        self._recover(fences)
        busy = self.workers.nodes_in() | {node for fence in fences for node in fence.node_names}
        reserved = planning.reserved_by_others(reservations, at.now + 60 * at.settings.test_minutes)
        changing = self._track(nodes, busy, reserved, at)
        self._stop_unwanted(nodes, at)
        incidents = {name: each for name, each in context.archive.incidents().items() if each.is_open}
        view = View(
            context,
            self.workers,
            at,
            nodes,
            reservations,
            incidents,
            busy | changing,
            reserved,
            self._amendments,
        )
        if not at.overrides.paused:
            self.is_unsettled = scheduling.start_what_is_due(view)
        self.is_unsettled |= bool(changing)
        duties.start_those_due(view)

    def _read_slurm(self) -> tuple[list[Node], list[Reservation]]:
        """A node that is undrained for its test is never seen without its fence: the breaker counts by it."""
        nodes, reservations = self.context.slurm.nodes_and_reservations()
        expected_fences = {work.fence for work in self.workers.running if work.fence}
        if not expected_fences <= {reservation.name for reservation in reservations}:
            reservations = self.context.slurm.reservations()
        return nodes, reservations

    def _recover(self, fences: Sequence[Reservation]) -> None:
        owned = {work.fence for work in self.workers.running}
        for left in fences:
            if left.name not in owned and self.workers.may_try(RECOVERY, left.name, _RECOVERY_RETRY_SECONDS):
                self.workers.note_try(RECOVERY, [left.name])
                job = partial(settlement.recover, self.context, left)
                self.workers.start(RECOVERY, job, expand(left.nodes), left.name)

    def _track(
        self, nodes: Mapping[str, Node], busy: Set[str], reserved: Mapping[str, Reservation], at: Situation
    ) -> set[str]:
        """Returns the nodes that Slurm no longer shows as it did at the start of this pass."""
        context, stored = self.context, self.context.archive.incidents()
        amended = self._amended(stored, busy, at)
        marked = {name for name, node in nodes.items() if node.out_of_service or extra.REASON in node.extra}
        steps = {}
        for name in sorted((stored.keys() | marked) - busy):
            node = nodes.get(name) or Node(name, frozenset(["down"]), "no longer in Slurm")
            step = tracking.track(amended.get(name), node, at)
            if step.incident and step.incident.is_open:
                words = planning.next_step(step.incident, planning.obstacle(node, reserved), at)
                if words != step.incident.next_step:
                    step = step._replace(incident=step.incident._replace(next_step=words))
            steps[name] = step

        def is_as_read(node: Node) -> bool:
            before = nodes[node.name]
            return (node.reason, node.states, node.extra) == (before.reason, before.states, before.extra)

        reasons = {n: at.as_written(s.incident) for n, s in steps.items() if s.incident and s.must_write}
        for name in reasons.keys() - set(context.door.keep_out(reasons, is_as_read)):
            del steps[name]
        context.keep_all(
            {n: step for n, step in steps.items() if step.events or step.incident != stored.get(n)}
        )
        over = [name for name, step in steps.items() if _is_over(step) and name in marked]
        context.door.forget([name for name in over if extra.note(nodes[name], extra.REASON)], is_as_read)
        return set(reasons)

    def _amended(self, stored: Mapping[str, Incident], busy: Set[str], at: Situation) -> dict[str, Incident]:
        incidents = dict(stored)
        for name, incident in stored.items():
            if incident.stage is Stage.TESTING:  # if it is not busy, its fence never went up
                incidents[name] = incident.moved_to(Stage.WAITING)
        while not self._amendments.empty():
            name, amend = self._amendments.get()
            if name in incidents and name not in busy:
                incidents[name] = amend(incidents[name], at)
        return incidents

    def _stop_unwanted(self, nodes: Mapping[str, Node], at: Situation) -> None:
        """At a pause, when people have taken all of a test's nodes, or when a job wants an idle test's."""
        idle_tests = []
        for work in self.workers.running:
            if work.kind not in (TEST, IDLE_TEST, SUSPECT_TEST):
                continue
            own = [nodes[name] for name in work.nodes if name in nodes]
            if at.overrides.paused or (own and all(map(_is_with_a_person, own))):
                work.stop.set()
            elif work.kind == IDLE_TEST and own:
                idle_tests.append((work, own[0].partitions))
        wanted = planning.wanted_partitions(self.context.slurm.pending_jobs()) if idle_tests else set()
        for work, partitions in idle_tests:
            if not wanted.isdisjoint(partitions):
                work.stop.set()


def _is_over(step: Step) -> bool:
    return step.incident is None or not step.incident.is_open


def _is_with_a_person(node: Node) -> bool:
    if node.our_reason:
        return node.our_reason.word == HELD
    return node.out_of_service and not ownership.is_taken_out_by_slurm(node)
