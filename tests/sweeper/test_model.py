"""Seeded random histories of faults, crashes and people, through the real sweeper on a modelled Slurm."""

import functools
import logging
import math
import random
import sqlite3
from concurrent.futures import Future
from contextlib import suppress
from types import SimpleNamespace

import pytest

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.drain.overrides import Override
from slurm_gpucheck.history.schema import TABLES
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.errors import GpucheckError, SlurmError
from slurm_gpucheck.model.reason import Reason
from slurm_gpucheck.model.results import Action, Report
from slurm_gpucheck.sweeper import fence, policy, reasons, sweeper, test_run
from slurm_gpucheck.sweeper.context import Context
from tests.support.modelled_slurm import SHARED, Fault, ModelledSlurm, ModelledSteps

SHARES, HISTORIES_EACH, ROUNDS = 4, 2500, 8
FAULTS = [
    Fault(SHARED, Action.RECHECK, "none"),
    Fault(SHARED, Action.RECHECK, "none"),
    Fault("memory", Action.RESET, "none"),
    Fault("row-remap", Action.RMA, "none"),
    *(Fault("row-remap", Action.RESET, cure) for cure in ("reset", "reboot", "none")),
    Fault("row-remap", Action.REBOOT, "none"),
]
NO_MONITOR = SimpleNamespace(**dict.fromkeys(("observe", "notify", "swept", "resumed"), lambda *a, **k: None))


class Killed(BaseException):
    """SIGKILL: no handler of the sweeper's sees it."""


class HistoryInMemory(History):
    def _connect(self):
        connection = sqlite3.connect(":memory:", isolation_level=None)
        connection.executescript(TABLES)
        return connection


@functools.cache
def config(reset, reboot):
    settings = {"checks": ["fast", "memory"], "reset": reset, "reboot": reboot, "start_seconds": 1}
    return Config({"sweeper": settings, "breaker": {"max_nodes": 2}})


class World:
    """It is the sweeper's pool too: work waits here, and passes fall between its steps."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        chosen = config(self.chance(0.6), self.chance(0.6))
        slurm = self.slurm = ModelledSlurm(
            ["n1", "n2", "n3"], chosen.section(SweeperSettings), self.meanwhile, self.mishap
        )
        self.context = Context(chosen, slurm, HistoryInMemory(), NO_MONITOR, now=lambda: slurm.now)
        self.context.sleep = lambda seconds: setattr(slurm, "now", slurm.now + 3 * seconds)
        self.context.steps = lambda _, job, stop: ModelledSteps(slurm, lambda: self.trouble(0.03), job, stop)
        slurm.storms = lambda: self.stormed
        self.calm, self.stormed = False, set()
        self.restart()

    def chance(self, share):
        return self.random.random() < share

    def trouble(self, share):
        return not self.calm and self.chance(share)

    def restart(self):
        self.sweeper, self.queue, self.in_pass = sweeper.Sweeper(self.context, self), [], False

    def submit(self, job, stop):
        self.queue.append((future := Future(), job, stop))
        return future

    def one_pass(self):
        self.in_pass = True
        with suppress(GpucheckError):
            self.sweeper.one_pass()
        self.in_pass = False
        self.stormed |= self.context.storms

    def round(self, seconds):
        self.slurm.now += seconds
        try:
            self.one_pass()
            while self.queue:
                future, job, stop = self.queue.pop(self.random.randrange(len(self.queue)))
                try:
                    future.set_result(job(stop))
                except GpucheckError as error:
                    future.set_exception(error)
        except Killed:
            self.slurm.seen.add("killed in a fence" if self.slurm.fences else "killed")
            self.restart()

    def mishap(self):
        if self.trouble(0.012):
            raise self.random.choice([Killed(), Killed(), SlurmError("timed out")])

    def meanwhile(self):
        if self.trouble(0.04):
            self.act()
        if not self.in_pass and self.trouble(0.03):
            self.one_pass()

    def act(self):
        """One deed of a hook, a person, a user or the hardware."""
        slurm, host = self.slurm, self.random.choice(list(self.slurm.hosts.values()))
        deed = self.random.choices(
            ["fault", "heal", "drain", "resume", "hold", "release", "pause", "job", "die"],
            [8, 3, 2, 1, 1, 1, 0.5, 1, 0.5],
        )[0]
        ours = host.reason and not host.a_persons
        if deed == "fault" and not host.reason:
            host.fault = self.random.choice(FAULTS)
            host.reason, host.since = Report(host.name, (host.fault.finding,)).reason, slurm.now
            host.owes |= {"fast"} if host.fault.check == SHARED else {"fast", "memory"}
        elif deed == "heal":
            host.fault, host.down = None, False
        elif deed == "drain":
            host.reason, host.held = "cables are being moved", False
        elif deed == "resume" and host.reason:
            host.returned()
        elif deed == "hold" and not host.a_persons:
            host.reason, host.held = str(Reason(reasons.HELD, f"by root at {slurm.now}")), True
        elif deed == "release" and ours:
            host.reason = str(Reason(reasons.RELEASED, f"by root at {slurm.now}"))
            host.held, host.remedies, host.owes = False, 0, frozenset(["fast", "memory"])
        elif deed == "pause":
            slurm.overrides = [] if slurm.overrides else [Override("", math.inf)]
        elif deed == "job":
            host.busy = not (host.busy or host.reason or slurm.fenced(host.name))
        elif deed == "die" and ours:
            host.down = True

    def live(self):
        for _ in range(ROUNDS):
            for _ in range(self.random.randrange(3)):
                self.act()
            self.round(self.random.choice([2, 70, 500]))
        self.calm, self.slurm.overrides = True, []
        for host in self.slurm.hosts.values():
            host.fault, host.busy = None, False
        for _ in range(5):
            self.round(4000)
            if not self.waiting():
                break
        assert not self.waiting(), "a healthy node stays out, or a fence or a job has leaked"
        return self.slurm.seen

    def waiting(self):
        out = [Reason.parse(host.reason) for host in self.slurm.hosts.values()]
        due = [reason for reason in out if reason and reason.word not in ("held", "rma")]
        return due or self.slurm.fences or self.slurm.test_jobs


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Logs and host lists would take most of the time."""
    monkeypatch.setattr(logging.getLogger("gpucheck"), "disabled", True)
    monkeypatch.setattr(sweeper, "expand", lambda names: names.split(","))
    for module in (fence, test_run):
        monkeypatch.setattr(module, "fold", ",".join)


def live_through(seeds):
    seen = set()
    for seed in seeds:
        try:
            seen |= World(seed).live()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
    return seen


@pytest.mark.parametrize("share", range(SHARES))
def test_the_rules_hold_in_every_history(share):
    seen = live_through(range(share * HISTORIES_EACH, (share + 1) * HISTORIES_EACH))
    assert seen >= {"did reset", "did reboot", "held", "testing", "killed in a fence"}


@pytest.mark.parametrize(
    ("module", "name", "bug", "caught"),
    [
        (reasons, "is_free_to_write", lambda *_: True, "was touched|hold was|while held"),
        (policy, "interrupted", lambda *_: policy.Step(None, write=True), "with no pass"),
        (policy, "remedy", lambda record, at: Action.RESET if at.settings.reset else None, "too many"),
        (fence.Fence, "close", lambda _: None, "leaked"),
    ],
)
def test_the_model_catches_a_planted_bug(monkeypatch, module, name, bug, caught):
    monkeypatch.setattr(module, name, bug)
    with pytest.raises(AssertionError, match=caught):
        live_through(range(500))
