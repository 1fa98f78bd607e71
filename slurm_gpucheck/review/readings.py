"""Readings of one node's hardware, for `bundle`: taken now, or saved earlier."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.history.model import Evidence
from slurm_gpucheck.model.results import Finding
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.node import evidence, fast_checks, journal
from slurm_gpucheck.probes import saved
from slurm_gpucheck.remote.task import Task


class Reading(NamedTuple):
    time: float
    label: str  # when it was taken, such as `now` or `before reboot`
    snapshot: Snapshot
    entries: tuple[journal.Entry, ...] = ()  # the node's journal at that time

    @property
    def gpus_hidden(self) -> bool:
        return any(device.hidden for device in self.snapshot.gpus_on_bus)

    @classmethod
    def from_history(cls, evidence: Evidence) -> "Reading":
        entries = tuple(
            journal.Entry(row["time"], row["boot_id"], row["phase"], Finding.from_json(row["finding"]))
            for row in evidence.journal
        )
        return cls(evidence.time, evidence.label, saved.from_json(evidence.snapshot), entries)


@dataclass(frozen=True)
class ReadHardware(Task[tuple[Reading, ...]]):
    """Gives the node as it is now, and as the last hook that found a fault saw it."""

    def run(self, config: Config) -> tuple[Reading, ...]:
        now = Reading(time.time(), "now", fast_checks.read_node(config), tuple(journal.read()))
        failure = evidence.last_failure()
        return (now, Reading(failure.time, "when a hook failed", failure.snapshot)) if failure else (now,)
