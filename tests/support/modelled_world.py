"""One seeded history of faults, crashes, people and Slurm's own acts, around the real sweeper."""

import functools
import math
import random
import sqlite3
from concurrent.futures import Future
from contextlib import suppress
from types import SimpleNamespace

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.drain import extra, ownership
from slurm_gpucheck.drain.door import Door, Outcome
from slurm_gpucheck.drain.overrides import Override
from slurm_gpucheck.history.schema import TABLES, VERSION
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.model.reason import HELD, RELEASED, Reason
from slurm_gpucheck.model.results import Action, Report
from slurm_gpucheck.sweeper.archive import Archive
from slurm_gpucheck.sweeper.context import Context
from slurm_gpucheck.sweeper.sweeper import Sweeper
from tests.support.modelled_slurm import FAST_CHECKS, LATE_XID, SHARED, Fault, ModelledSlurm, ModelledSteps

ROUNDS = 6
PORT_DOWN = Fault(SHARED, Action.RECHECK)
FAULTS = [
    PORT_DOWN,
    Fault(SHARED, Action.REBOOT, "reboot"),
    Fault("memory", Action.RESET),
    Fault("memory", Action.RESET, "reset"),
    Fault("row-remap", Action.RMA),
    *(Fault("row-remap", Action.RESET, cure) for cure in ("reset", "reboot", "none")),
    LATE_XID,
]
DEEDS = {
    "fault": 8, "storm": 1, "heal": 4, "drain": 1.5, "resume": 1, "hold": 1, "release": 1, "pause": 0.5,
    "job": 1, "die": 0.5, "kill_task_failed": 1, "register_badly": 0.5, "suspend": 0.7,
}  # fmt: skip
NO_MONITOR = SimpleNamespace(**dict.fromkeys(("observe", "notify", "swept", "resumed"), lambda *a, **k: None))


class Killed(BaseException):
    """SIGKILL: no handler of the sweeper's sees it."""


class HistoryInMemory(History):
    def _connect(self):
        connection = sqlite3.connect(":memory:", isolation_level=None)
        empty_history().backup(connection)
        return connection


@functools.cache
def empty_history():
    connection = sqlite3.connect(":memory:")
    connection.executescript(f"{TABLES} PRAGMA user_version = {VERSION};")
    return connection


class ArchiveInMemory(Archive):
    def __init__(self, history):
        self.file = history
        super().__init__("memory")

    def _open_file(self):
        return self.file

    def _is_replaced(self):
        return False


@functools.cache
def config(reset, reboot, has_memory):
    checks = ["fast", "memory"] if has_memory else ["fast"]
    settings = {"checks": checks, "reset": reset, "reboot": reboot, "start_seconds": 1, "roll_call_hours": 0}
    # The model has no jobs of users that end.
    return Config({"sweeper": settings, "breaker": {"max_nodes": 2}, "watch": {"failed_jobs": False}})


class World:
    """It is the sweeper's pool too: work waits here, and passes fall between its steps."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.config = config(self.chance(0.6), self.chance(0.6), self.chance(0.5))
        self.slurm = ModelledSlurm(["n1", "n2", "n3"], self.config.section(SweeperSettings), self)
        self.door = Door(self.config, self.slurm, lambda: self.slurm.now)  # the hooks' and people's
        if self.chance(0.2):
            self.slurm.hosts["n3"].extra = "rack 7"  # the site's own, so there is no copy of our reason
        self.seen, self.calm, self.stormed, self.paused_since_pass = self.slurm.seen, False, set(), False
        self.history = HistoryInMemory("memory")
        self.restart()

    def chance(self, share):
        return self.random.random() < share

    def trouble(self, share):
        return not self.calm and self.chance(share)

    def restart(self):
        slurm = self.slurm
        self.context = Context(
            self.config, slurm, ArchiveInMemory(self.history), NO_MONITOR, now=lambda: slurm.now
        )
        self.context.sleep = lambda seconds: setattr(slurm, "now", slurm.now + 3 * seconds)
        self.context.steps = lambda _, job, stop: ModelledSteps(slurm, job, stop)
        self.sweeper, self.queue, self.in_pass = Sweeper(self.context, self), [], False

    def lose_the_history(self):
        self.history = HistoryInMemory("memory")
        for host in self.slurm.hosts.values():
            host.remedies = 0
            if host.is_out:
                self.seen[
                    "a lost history in a fence" if self.slurm.fenced(host.name) else "a lost history"
                ] += 1
            if self.slurm.fenced(host.name) or not host.ours:
                host.owes &= self.written_debt(host)

    def written_debt(self, host):
        """What a test has only just found, or Slurm has overwritten with no copy, is in the history alone."""
        node = self.slurm_shows(host)
        reasons = filter(None, (Reason.parse(host.reason), extra.saved_reason(node)))
        in_names = {check for check in host.owes for name in self.slurm.fences if f".{check}_" in name}
        return in_names.union(*(reason.owed for reason in reasons))

    def slurm_shows(self, host):
        with self.slurm.used_by_others():
            return self.slurm.node(host.name)

    def submit(self, job, stop):
        self.queue.append((future := Future(), job, stop))
        return future

    def one_pass(self):
        self.in_pass = True
        with suppress(GpucheckError):
            self.sweeper.one_pass()
        self.in_pass = False
        self.stormed |= self.context.storms
        if self.context.storms:
            self.seen["a storm"] += 1

    def round(self, seconds):
        self.slurm.now += seconds
        self.paused_since_pass = bool(self.slurm.overrides)
        try:
            self.one_pass()
            while self.queue:
                future, job, stop = self.queue.pop(self.random.randrange(len(self.queue)))
                try:
                    future.set_result(job(stop))
                except GpucheckError as error:
                    future.set_exception(error)
        except Killed:
            self.seen["killed in a fence" if self.slurm.fences else "killed"] += 1
            if self.chance(0.4):
                self.lose_the_history()
            self.restart()

    def paused_for_long(self):
        return self.paused_since_pass

    def mishap(self):
        if self.trouble(0.01):
            raise self.random.choice([Killed(), Killed(), SlurmError("timed out")])

    def meanwhile(self):
        if self.trouble(0.03):
            self.act()
        if not self.in_pass and self.trouble(0.02):
            self.one_pass()

    def after_a_reboot(self, host):
        if self.trouble(0.3):
            host.flags = {"down"}
            host.reason += " : reboot timed out"
            self.seen["a slow boot"] += 1

    def act(self):
        """One deed of a hook, a person, a user, Slurm or the hardware."""
        (deed,) = self.random.choices(list(DEEDS), DEEDS.values())
        with self.slurm.used_by_others():
            getattr(self, deed)(self.random.choice(list(self.slurm.hosts.values())))

    def fault(self, host, fault=None):
        fault = fault or self.random.choice(FAULTS)
        if "powered_down" in host.flags:
            return
        host.faults[fault.check] = fault
        was_ours = host.ours and "down" not in host.flags
        seen = [f.finding for f in host.faults.values() if f is fault or f.check in FAST_CHECKS]
        outcome, reason, *_ = self.door.drain(Report(host.name, tuple(seen)))
        if outcome is Outcome.DRAINED:
            host.owes |= reason.owed & set(host.faults)
            self.seen["a hook's rewrite" if was_ours else "a hook's drain"] += 1
        elif outcome is Outcome.ALREADY_OUT and was_ours and "memory" in reason.owed:
            host.owes.add("memory")

    def storm(self, _):
        for host in self.slurm.hosts.values():
            self.fault(host, PORT_DOWN)
        last = self.slurm.hosts["n3"]
        if self.chance(0.5) and not last.flags and not self.slurm.fenced("n3"):  # hooks race past the cap
            self.slurm.drain(["n3"], Report("n3", (PORT_DOWN.finding,)).reason)
            last.owes.add(SHARED)

    def heal(self, host):
        host.faults = {}
        host.flags.discard("invalid_reg")

    def drain(self, host):
        host.flags.add("drain")
        host.reason, host.a_persons, host.held = "cables are being moved", True, False

    def resume(self, host):
        if host.flags and host.flags <= {"drain", "down"}:
            host.returned()

    def hold(self, host):
        def reason_for(node):
            claim = ownership.our_claim(node)
            return Reason(HELD, f"by root at {self.slurm.now}").owing(claim.owed if claim else ())

        if not host.a_persons and self.door.overrule([self.slurm.node(host.name)], reason_for):
            host.held = True

    def release(self, host):
        reason = Reason(RELEASED, f"by root at {self.slurm.now} {self.random.random()}")
        if host.ours and self.door.overrule([self.slurm.node(host.name)], lambda node: reason):
            host.held, host.remedies, host.owes = False, 0, set()

    def pause(self, _):
        self.slurm.overrides = [] if self.slurm.overrides else [Override("", math.inf)]
        self.paused_since_pass = False

    def job(self, host):
        host.busy = not (host.busy or host.flags or self.slurm.fenced(host.name))

    def die(self, host):
        if host.ours:
            host.flags.add("down")

    def kill_task_failed(self, host):
        self.overwrite(host, "Kill task failed (JobId=7 StepId=0)")

    def register_badly(self, host):
        if self.overwrite(host, "gres/gpu count reported lower than configured (7 < 8)"):
            host.flags.add("invalid_reg")

    def overwrite(self, host, text):
        """Over a person's reason only once the sweeper has seen it: before that, nothing could tell."""
        incident = self.context.archive.incidents().get(host.name)
        has_copy = extra.REASON in host.extra
        is_known_as_theirs = host.a_persons and not has_copy and not (incident and incident.is_open)
        is_ours = host.ours and has_copy and not self.slurm.fenced(host.name)
        if is_ours or is_known_as_theirs:
            host.reason = text
            self.seen["Slurm's rewrite" if is_ours else "Slurm's rewrite of a person's reason"] += 1
        return is_ours

    def suspend(self, host):
        is_quiet = not (host.busy or self.slurm.fenced(host.name) or self.sweeper.workers.running)
        if is_quiet and host.flags == {"drain"} and host.ours and extra.REASON in host.extra:
            host.flags = {"powered_down"}
            self.seen["a suspend"] += 1

    def live(self):
        for _ in range(ROUNDS):
            for _ in range(self.random.randrange(3)):
                self.act()
            self.round(self.random.choice([2, 70, 500]))
            if self.trouble(0.03):
                self.lose_the_history()
                self.restart()
        self.calm, self.slurm.overrides = True, []
        for host in self.slurm.hosts.values():
            self.heal(host)
            host.busy = False
        for _ in range(8):
            self.round(4000)
            if not self.waiting():
                break
        self.slurm.power_up(self.slurm.hosts)  # as a user's job would, for a node that is in service
        assert not self.waiting(), "a healthy node stays out, or a fence or a job has leaked"
        return self.seen

    def waiting(self):
        claims = [ownership.our_claim(self.slurm_shows(host)) for host in self.slurm.hosts.values()]
        due = [claim for claim in claims if claim and not claim.needs_a_person]
        return due or self.slurm.fences or self.slurm.test_jobs
