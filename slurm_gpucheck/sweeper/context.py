"""What the sweeper's parts share. Tests replace the clock, Slurm and the nodes here."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.breaker import BreakerSettings
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.drain.overrides import Overrides
from slurm_gpucheck.history.model import Kind
from slurm_gpucheck.history.store import History
from slurm_gpucheck.monitoring.monitor import Monitor
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.slurm.commands import CommandSlurm
from slurm_gpucheck.slurm.model import Reservation
from slurm_gpucheck.sweeper.policy import Situation, Step

log = logging.getLogger("gpucheck")


@dataclass
class Context:
    config: Config
    slurm: CommandSlurm
    history: History
    monitor: Monitor
    storms: frozenset[str] = frozenset()
    now: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep
    steps: Callable[[Config, str | None, threading.Event], Steps] = Steps

    @property
    def settings(self) -> SweeperSettings:
        return self.config.section(SweeperSettings)

    def situation(self, reservations: Sequence[Reservation] = ()) -> Situation:
        now, window = self.now(), self.config.section(BreakerSettings).window_seconds
        enforce = self.config.mode == "enforce"
        return Situation(now, self.settings, enforce, Overrides.at(now, reservations), self.storms, window)

    def keep(self, node: str, step: Step) -> None:
        """Stores a step's record and events together, then tells the log and the monitor."""
        with self.history.transaction():
            self.history.add(*step.events)
            if step.record:
                self.history.save(step.record)
            else:
                self.history.forget(node)
        for event in step.events:
            log.info("%s %s: %s", node, event.kind, event.message)
            if event.kind is Kind.RESUMED:
                self.monitor.resumed(node, event.check, event.seconds or 0)
            elif event.kind in (Kind.DRAINED, Kind.HELD, Kind.REMEDY):
                self.monitor.notify(event.kind.value, [node], event.check, event.message)
