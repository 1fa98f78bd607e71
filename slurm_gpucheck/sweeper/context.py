"""What the sweeper's parts share. Tests replace the clock, Slurm and the nodes here."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.breaker import BreakerSettings
from slurm_gpucheck.config.by_node import NodeConfigs
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.drain.door import Door
from slurm_gpucheck.drain.overrides import Overrides
from slurm_gpucheck.history.model import Kind
from slurm_gpucheck.model.results import Action
from slurm_gpucheck.monitoring.monitor import Monitor
from slurm_gpucheck.remote.steps import Steps
from slurm_gpucheck.slurm.interface import Slurm
from slurm_gpucheck.slurm.model import Reservation
from slurm_gpucheck.sweeper import remedies
from slurm_gpucheck.sweeper.archive import Archive
from slurm_gpucheck.sweeper.lease import Lease
from slurm_gpucheck.sweeper.racks.knowledge import RackKnowledge
from slurm_gpucheck.sweeper.situation import Catalogue, Situation, Step

log = logging.getLogger("gpucheck")


@dataclass
class Context:
    """Raises ConfigError if the config names a check or a remedy that nothing implements."""

    config: Config
    slurm: Slurm
    archive: Archive
    monitor: Monitor
    lease: Lease | None = None
    storms: frozenset[str] = frozenset()
    now: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep
    steps: Callable[[Config, str | None, threading.Event], Steps] = Steps

    def __post_init__(self) -> None:
        self.racks = RackKnowledge(self.archive)
        self.reconfigure(self.config, self.slurm)

    def reconfigure(self, config: Config, slurm: Slurm) -> None:
        settings, checks = config.section(SweeperSettings), Catalogue.of(config)
        remedies.switched_on(settings)
        self.node_configs = NodeConfigs(config)
        self.config, self.slurm, self.settings, self.checks = config, slurm, settings, checks
        self.breaker = config.section(BreakerSettings)
        self.door = Door(config, slurm, self.now, self.check_lease)

    def check_lease(self) -> None:
        if self.lease:
            self.lease.check()

    def situation(self, reservations: Sequence[Reservation] = ()) -> Situation:
        """Without the reservations it knows of no pause or silence."""
        now = self.now()
        return Situation(
            now,
            self.settings,
            self.checks,
            self.node_configs.enforces,
            Overrides.at(now, reservations),
            self.storms,
            self.breaker.window_seconds,
            rack_incidents=self.racks.incidents_by_tray(),
        )

    def fresh_situation(self) -> Situation:
        return self.situation(self.slurm.reservations())

    def keep(self, node: str, step: Step) -> None:
        self.keep_all({node: step})

    def keep_all(self, steps: Mapping[str, Step]) -> None:
        """Stores the steps' incidents and events together, then tells the log and the monitor."""
        events = [event for step in steps.values() for event in step.events]
        self.archive.keep({node: step.incident for node, step in steps.items()}, *events)
        for event in events:
            log.info("%s %s: %s", event.node, event.kind, event.message)
            incident = steps[event.node].incident if event.node in steps else None
            is_far_end = incident is not None and incident.reason.far_end is not None
            if event.kind is Kind.RESUMED:
                self.monitor.resumed(event.node, event.check, event.seconds or 0)
            elif event.kind is Kind.BURNT_IN:
                self.monitor.notify("burn-in", [event.node], None, event.message)
            elif event.kind is Kind.DRAINED and event.action:  # a person's hold or planned work has none
                needs_repair = event.action in (Action.INSPECT, Action.RMA)
                self.monitor.notify(
                    "drained", [event.node], event.check, event.message, needs_repair, is_far_end
                )
            elif event.kind in (Kind.HELD, Kind.REMEDY):
                kind, may_be_the_racks = event.kind.value, is_far_end and event.kind is Kind.HELD
                self.monitor.notify(kind, [event.node], event.check, event.message, False, may_be_the_racks)
