"""One pass of the sweeper: read Slurm, bring the records up to date, and start what is due."""

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, NamedTuple

from slurm_gpucheck.config.breaker import BreakerSettings
from slurm_gpucheck.config.general import DEEP_CHECKS
from slurm_gpucheck.drain.breaker import shareable_checks, storms
from slurm_gpucheck.history.model import Event, Kind, Record
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Action
from slurm_gpucheck.remote.steps import Cancelled
from slurm_gpucheck.scan.allocation import switches_by_node
from slurm_gpucheck.slurm.model import Node, Reservation
from slurm_gpucheck.sweeper import chores, planning, policy, reasons
from slurm_gpucheck.sweeper.context import Context, log
from slurm_gpucheck.sweeper.planning import Batch
from slurm_gpucheck.sweeper.policy import Situation
from slurm_gpucheck.sweeper.test_run import TESTED, Sitting
from slurm_gpucheck.system.hostlist import expand

_EVIDENCE_RETRY_SECONDS = 300.0
_RECOVERY_RETRY_SECONDS = 5.0


class Work(NamedTuple):
    """Something that runs beside the passes. Until it ends, it alone writes its nodes' records."""

    kind: str  # test, idle test, reboot, recovery, look or evidence
    nodes: Collection[str]
    future: "Future[Any]"
    stop: threading.Event
    fence: str = ""


class Sweeper:
    def __init__(self, context: Context, pool: Executor, wake: Callable[[], None] = lambda: None) -> None:
        self.context, self.pool, self.wake = context, pool, wake
        self.work: list[Work] = []
        self.horizon: float | None = None  # for `--once`: what falls due after this waits for another run
        self.errors = 0
        self.unsettled = False  # a due node is in a state that usually passes in a moment
        self._tried: dict[tuple[str, str], float] = {}  # when a chore last began, by kind and subject

    def one_pass(self) -> None:
        """Two Slurm calls, whatever the cluster's size; two more when tests start."""
        context, self.unsettled = self.context, False
        ended = self._collect()  # before Slurm is read, so that the reading has all that they wrote
        nodes, reservations = context.slurm.nodes(), context.slurm.reservations()
        self._follow_storms(nodes, reservations)
        at = context.situation(reservations)
        context.monitor.observe(nodes, paused=at.overrides.paused, storms=at.storms)
        by_name, stored = {node.name: node for node in nodes}, context.history.records()
        self._recover(reservations, stored)
        busy = {node for work in self.work for node in work.nodes}
        busy |= {node for r in reservations if r.is_fence for node in expand(r.nodes)}
        reserved = planning.reserved_by_others(reservations, at.now + 60 * at.settings.test_minutes)
        records = self._track(by_name, stored, busy, ended, reserved, at)
        self._stop_unwanted(by_name, at)
        if not at.overrides.paused:
            free = {name: record for name, record in records.items() if name not in busy}
            idle = [
                node
                for node in nodes
                if node.available and node.name not in busy and node.name not in reserved
            ]
            cap = context.config.section(BreakerSettings).cap(len(nodes))
            self._start_due(by_name, free, records, idle, reserved, cap, at)
            self._look(by_name, free, at)

    def _start(
        self,
        kind: str,
        nodes: Collection[str],
        job: Callable[[threading.Event], Any],
        fence: str = "",
        stop: threading.Event | None = None,
    ) -> None:
        stop = stop or threading.Event()
        self.work.append(Work(kind, nodes, future := self.pool.submit(job, stop), stop, fence))
        future.add_done_callback(lambda _: self.wake())

    def _collect(self) -> list[Work]:
        ended = [work for work in self.work if work.future.done()]
        self.work = [work for work in self.work if work not in ended]
        for work in ended:
            if (error := work.future.exception()) and not isinstance(error, Cancelled):
                self.errors += 1
                log.error(
                    "%s failed: %s",
                    work.kind,
                    error,
                    exc_info=None if isinstance(error, GpucheckError) else error,
                )
                self.context.monitor.notify("error", list(work.nodes), None, f"{work.kind} failed: {error}")
                self._tried.update({("failed", node): self.context.now() for node in work.nodes})
        return [work for work in ended if not work.future.exception()]

    def _may_try(self, kind: str, subject: str, every: float) -> bool:
        last = self._tried.get((kind, subject))
        return last is None or (self.horizon is None and self.context.now() - last >= every)

    def _follow_storms(self, nodes: Sequence[Node], reservations: Sequence[Reservation]) -> None:
        """One alarm for each storm, across restarts too."""
        context, now = self.context, self.context.now()
        breaker, known = context.config.section(BreakerSettings), context.history.notes("storms")
        context.storms = frozenset(
            storms(breaker, shareable_checks(context.config), nodes, reservations, now)
        )
        for check in context.storms ^ known.keys():
            began = check in context.storms
            drained = [
                node.name for node in nodes if node.our_reason and node.our_reason.check == check
            ] * began
            text = (
                f"hooks drain no more nodes for {check}, and remedies stop"
                if began
                else f"hooks drain for {check} again"
            )
            with context.history.transaction():
                context.history.add(Event(now, "", Kind.STORM if began else Kind.STORM_OVER, text, check))
                context.history.note("storms", {check: now if began else None})
            log.warning("%s", text)
            context.monitor.notify("storm" if began else "storm-over", drained, check, text)

    def _recover(self, reservations: Iterable[Reservation], records: dict[str, Record]) -> None:
        owned = {work.fence for work in self.work}
        for left in (r for r in reservations if r.is_fence and r.name not in owned):
            if self._may_try("recovery", left.name, _RECOVERY_RETRY_SECONDS):
                self._tried["recovery", left.name] = self.context.now()
                nodes = expand(left.nodes)
                own = {n: records[n] for n in nodes if n in records and records[n].stage == policy.TESTING}
                self._start("recovery", nodes, partial(self._recovery, left.name, own), left.name)

    def _recovery(self, name: str, records: dict[str, Record], stop: threading.Event) -> None:
        chores.recover(self.context, name, records)

    def _track(
        self, nodes: dict[str, Node], stored: dict[str, Record], busy: Collection[str], ended: Sequence[Work],
        reserved: dict[str, str], at: Situation,
    ) -> dict[str, Record]:  # fmt: skip
        context, records = self.context, dict(stored)
        looks, serials = (
            {n: v for w in ended if w.kind == kind for n, v in w.future.result().items()}
            for kind in ("look", "evidence")
        )
        steps = {}
        for name in stored.keys() | {name for name, node in nodes.items() if "drain" in node.states}:
            if name in busy:
                continue
            node, record = (
                nodes.get(name, Node(name, frozenset(["down"]), "no longer in Slurm")),
                stored.get(name),
            )
            if record and record.stage == policy.TESTING:  # its fence never went up
                record = record._replace(stage=policy.WAITING)
            if record and name in looks:
                record = policy.after_look(record, looks[name])
            if record and name in serials:
                record = record._replace(evidence_saved=True, serial=serials[name] or record.serial)
            step = policy.track(record, node, at)
            if step.record:
                words = planning.next_step(step.record, planning.obstacle(node, reserved), at)
                step = step._replace(record=step.record._replace(next_step=words))
            if step.write and step.record:
                fresh = context.slurm.node(name)
                if (fresh.reason, fresh.states) != (node.reason, node.states):
                    continue
                context.slurm.drain([name], step.record.reason)
                nodes[name] = node._replace(reason=step.record.reason)
            if step.events or step.record != stored.get(name):
                steps[name] = step
        with context.history.transaction():
            for name, step in steps.items():
                context.keep(name, step)
                records.pop(name, None)
                records |= {name: step.record} if step.record else {}
        return records

    def _stop_unwanted(self, nodes: dict[str, Node], at: Situation) -> None:
        """At a pause, when people have taken all of a test's nodes, or when a job wants an idle test's."""
        for work in (work for work in self.work if work.kind in ("test", "idle test")):
            own = [nodes[name] for name in work.nodes if name in nodes]
            out = [node for node in own if node.out_of_service]
            taken = out and all(
                node.our_reason is None or node.our_reason.word == reasons.HELD for node in out
            )
            unwanted = at.overrides.paused or (taken and len(out) == len(own))
            if unwanted or (
                work.kind == "idle test" and any(set(n.partitions) & self._wanted() for n in own[:1])
            ):
                work.stop.set()

    def _wanted(self) -> set[str]:
        return planning.wanted_partitions(self.context.slurm.jobs("--states=pending"))

    def _start_due(
        self, nodes: dict[str, Node], free: dict[str, Record], records: dict[str, Record], idle: list[Node],
        reserved: dict[str, str], cap: int, at: Situation,
    ) -> None:  # fmt: skip
        settings, excused, due = at.settings, planning.excess(records.values(), at, cap), []
        rebooting = sum(r.stage == policy.REBOOTING for r in records.values()) + self._count("reboot")
        for name, record in free.items():
            early = name in excused and self._may_try("excuse", name, settings.max_retry_seconds)
            waits = record.stage != policy.WAITING or (record.due > (self.horizon or at.now) and not early)
            self.unsettled |= not waits and planning.is_unsettled(nodes[name])
            if (
                waits
                or planning.obstacle(nodes[name], reserved)
                or not self._may_try("failed", name, settings.retry_seconds / 10)
            ):
                continue
            if policy.remedy(record, at) is not Action.REBOOT or not nodes[name].idle:
                due.append((nodes[name], record))
            elif rebooting < settings.max_rebooting:
                rebooting += 1
                self._start("reboot", [name], partial(chores.reboot, self.context, record))
        room = settings.max_nodes - self._count("test") - self._count("idle test")
        batches = list(planning.batches(due, at, room, excused))
        self._tried.update(
            {("excuse", name): at.now for batch in batches for name in batch.records if name in excused}
        )
        # A wrong floor or baseline must not work its way through the cluster.
        failing = sum(
            reasons.parsed(record.reason).check in (*DEEP_CHECKS, "baseline") for record in records.values()
        )
        spare = (
            not (due or at.storms or self._count("idle test"))
            and room >= settings.idle_test_nodes
            and failing < cap
        )
        if settings.idle_test_hours and spare and idle:
            moment = at._replace(now=self.horizon or at.now)
            idle = [node for node in idle if self._may_try("failed", node.name, settings.retry_seconds)]
            batches += filter(
                None, [planning.overdue(idle, self.context.history.notes(TESTED), self._wanted(), moment)]
            )
        paired = any(set(batch.checks) & set(planning.NEED_PARTNERS) for batch in batches)
        switches = switches_by_node(self.context.slurm) if paired else {}
        for batch in batches:
            if settings.borrow and batch.records and planning.wants_partners(batch):
                batch = planning.with_partners(batch, idle, switches)
                idle = [node for node in idle if node not in batch.partners]
            self._test(batch, switches)

    def _count(self, kind: str) -> int:
        return sum(len(work.nodes) for work in self.work if work.kind == kind)

    def _test(self, batch: Batch, switches: dict[str, str]) -> None:
        sitting = Sitting(self.context, batch, switches, stop := threading.Event())
        kind = "test" if batch.records else "idle test"
        self._start(kind, batch.everyone, lambda _: sitting.run(), sitting.fence.name, stop)

    def _look(self, nodes: dict[str, Node], free: dict[str, Record], at: Situation) -> None:
        """Only at idle nodes, as each look runs the site's prolog."""
        started = {node for work in self.work for node in work.nodes}
        running = {work.kind for work in self.work}
        idle = {
            n: r
            for n, r in free.items()
            if n not in started and (nodes[n].idle or not planning.obstacle(nodes[n], {}))
        }
        every = at.settings.watch_seconds
        watched = [
            n
            for n, r in idle.items()
            if r.stage == policy.REBOOTING or (r.watched and r.stage == policy.WAITING and every)
        ]
        unsaved = [
            name for name, record in idle.items() if not record.evidence_saved and record.stage == policy.HELD
        ]
        for kind, names, wait, chore in (
            ("look", watched, every or 10, chores.look),
            ("evidence", unsaved, _EVIDENCE_RETRY_SECONDS, chores.save_evidence),
        ):
            if kind not in running and (names := [name for name in names if self._may_try(kind, name, wait)]):
                self._tried.update({(kind, name): at.now for name in names})
                self._start(kind, (), partial(chore, self.context, names))
