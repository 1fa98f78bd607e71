"""What the sweeper's loop calls. Nothing here raises into it, or makes it wait for a disk or a network."""

import functools
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import ParamSpec

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.operations import MetricsSettings, NotifySettings
from slurm_gpucheck.model.results import Status
from slurm_gpucheck.monitoring.exporter import Exporter
from slurm_gpucheck.monitoring.labels import Labels
from slurm_gpucheck.monitoring.metrics import Metrics
from slurm_gpucheck.monitoring.notices import Notice
from slurm_gpucheck.monitoring.notifier import Notifier
from slurm_gpucheck.slurm.model import Node

log = logging.getLogger(__name__)
P = ParamSpec("P")
_WAIT_FOR_THE_RACK_SECONDS = 120.0


def _never_raises(method: Callable[P, None]) -> Callable[P, None]:
    @functools.wraps(method)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            method(*args, **kwargs)
        except Exception:
            log.exception("monitoring failed; the sweeper goes on")

    return guarded


class Monitor:
    def __init__(self, config: Config) -> None:
        self._metrics = Metrics()
        self._exporter = Exporter(self._metrics.registry)
        self._notifier = Notifier(config.section(NotifySettings), self._count_delivery)
        self._put_off: deque[tuple[float, Notice]] = deque()  # each with when it is due
        self._in_rack_faults: frozenset[str] = frozenset()
        self.reconfigure(config)

    @_never_raises
    def reconfigure(self, config: Config) -> None:
        self._metrics.labels = Labels(config)
        self._notifier.settings = config.section(NotifySettings)
        self._exporter.configure(config.section(MetricsSettings))

    def name_cluster(self, name: str) -> None:
        self._notifier.slurms_cluster = name

    @_never_raises
    def observe(self, nodes: Sequence[Node], *, paused: bool = False, storms: Collection[str] = ()) -> None:
        """Once a pass, with all of Slurm's nodes and the checks whose breaker is open."""
        self._metrics.observe(nodes, paused, storms, time.monotonic())
        self._exporter.refresh()
        self._send_those_put_off(time.monotonic())

    @_never_raises
    def observe_rack_faults(self, trays: Collection[str]) -> None:
        """The one message of their rack stands for the drains of these nodes."""
        self._in_rack_faults = frozenset(trays)
        waiting = (self._put_off.popleft() for _ in range(len(self._put_off)))
        self._put_off.extend([each for each in waiting if self._in_rack_faults.isdisjoint(each[1].nodes)])

    def _send_those_put_off(self, now: float) -> None:
        while self._put_off and self._put_off[0][0] <= now:
            self._notifier.add(self._put_off.popleft()[1])

    @_never_raises
    def notify(
        self,
        kind: str,
        nodes: Sequence[str] = (),
        check: str | None = None,
        text: str = "",
        needs_repair: bool = False,
        may_be_the_racks: bool = False,
    ) -> None:
        """Counts an event of NOTICE_KINDS, and queues a message if the site wants one.

        A message that may be about a rack's fault waits, in case the rack's other trays follow.
        """
        counts_once = not nodes or kind in ("storm", "storm-over", "rack-fault", "rack-over")
        self._metrics.events.labels(kind).inc(1 if counts_once else len(nodes))
        notice = Notice(kind, tuple(nodes), check or "", text, needs_repair)
        if not may_be_the_racks:
            self._notifier.add(notice)
        elif self._in_rack_faults.isdisjoint(nodes):
            self._put_off.append((time.monotonic() + _WAIT_FOR_THE_RACK_SECONDS, notice))

    @_never_raises
    def swept(self, status: Status, seconds: float) -> None:
        """One node's deep test has ended."""
        self._metrics.sweeps.labels(status.value).inc()
        self._metrics.sweep_seconds.observe(seconds)

    @_never_raises
    def diagnosed(self, state: str, cause: str) -> None:
        """A job has failed, or the watch has found it hung or slow."""
        self._metrics.job_diagnoses.labels(state, cause).inc()

    @_never_raises
    def resumed(self, node: str, check: str | None, seconds_out: float) -> None:
        self._metrics.resume_seconds.observe(seconds_out)
        self.notify("resumed", [node], check)

    @_never_raises
    def close(self) -> None:
        """At exit, and the only call that waits: it sends what is queued and writes the last metrics."""
        self._send_those_put_off(math.inf)
        self._notifier.close()
        self._exporter.close()

    def _count_delivery(self, sent: bool) -> None:
        self._metrics.notifications.labels("sent" if sent else "failed").inc()
