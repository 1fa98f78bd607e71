"""The sweeper's Prometheus metrics."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, Metric

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.operations import NOTICE_KINDS
from slurm_gpucheck.jobs.diagnosis import Cause, State
from slurm_gpucheck.model.reason import Withheld
from slurm_gpucheck.monitoring.labels import Labels
from slurm_gpucheck.slurm.model import Node

MINUTE, HOUR, DAY = 60, 3600, 86400


class Metrics:
    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = prometheus.CollectorRegistry()
        self._gauges: list[Metric] = []
        self._last_pass = 0.0
        self._out_by_cause: Counter[str] = Counter()
        self.labels = Labels(Config())
        self.node_seconds = self._counter(
            "drained_node_seconds", "Time out of service, over all nodes.", "cause"
        )
        self.events = self._counter("events", "Drains, resumes, holds, remedies, storms, errors.", "kind")
        self.sweeps = self._counter("sweeps", "Deep tests of a node, by verdict.", "status")
        self.notifications = self._counter("notifications", "Messages, by result.", "result")
        self.job_diagnoses = self._counter(
            "job_diagnoses", "Jobs that hung, lagged or failed.", "state", "cause"
        )
        self.sweep_seconds = self._histogram(
            "sweep_duration_seconds", "How long a node's deep test took.", (10, 30, 60, 120, 300, 900, HOUR)
        )
        self.resume_seconds = self._histogram(
            "time_to_resume_seconds",
            "From a node's drain to its resume.",
            (30, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 4 * HOUR, DAY, 7 * DAY),
        )
        # increase() cannot see the first step of a series that did not start at 0.
        for counter, values in (
            (self.events, NOTICE_KINDS),
            (self.sweeps, ("pass", "warn", "fail", "unknown")),
            (self.notifications, ("sent", "failed")),
        ):
            for value in values:
                counter.labels(value)
        for state in (State.HUNG, State.SLOW, State.FAILED):
            for cause in Cause:
                self.job_diagnoses.labels(state.value, cause.value)
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        yield from self._gauges

    def observe(self, nodes: Sequence[Node], paused: bool, storms: Collection[str], now: float) -> None:
        """`now` is on the monotonic clock. The time since the last pass goes to the nodes that it saw out."""
        for cause, count in self._out_by_cause.items():
            self.node_seconds.labels(cause).inc(count * (now - self._last_pass))
        out_nodes = [node for node in nodes if node.out_of_service]
        out = [self.labels.of_drained(node) for node in out_nodes]
        self._last_pass = now
        self._out_by_cause = Counter(cause for cause, _ in out)
        for cause in self._out_by_cause:
            self.node_seconds.labels(cause)

        comments = [
            Withheld.parse(node.comment) for node in nodes if node.comment and not node.out_of_service
        ]
        held_back = [self.labels.of_withheld(comment) for comment in comments if comment]
        reasons = [node.our_reason for node in out_nodes]
        to_repair = [
            (cause,)
            for (cause, _), reason in zip(out, reasons, strict=True)
            if reason and reason.needs_a_person and not (reason.is_a_persons_hold or reason.awaits_sign_off)
        ]
        # The list is replaced whole, so that a scrape sees one pass.
        self._gauges = [
            GaugeMetricFamily("gpucheck_sweeper_last_pass_timestamp_seconds", "Its last pass.", time.time()),
            GaugeMetricFamily("gpucheck_paused", "1 while automatic action is paused.", int(paused)),
            GaugeMetricFamily("gpucheck_nodes", "Nodes that Slurm knows.", len(nodes)),
            _counts("drained_nodes", "Nodes out of service.", ["cause", "state"], out),
            _counts(
                "nodes_needing_repair",
                "Nodes that wait for a person, but for holds by hand.",
                ["cause"],
                to_repair,
            ),
            _counts("withheld_nodes", "Nodes in service with a fault.", ["cause", "why"], held_back),
            _counts(
                "storm", "1 for each check whose breaker is open.", ["cause"], {(name,) for name in storms}
            ),
        ]

    def _counter(self, name: str, meaning: str, *labels: str) -> prometheus.Counter:
        return prometheus.Counter(f"gpucheck_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, buckets: Sequence[float]) -> prometheus.Histogram:
        return prometheus.Histogram(f"gpucheck_{name}", meaning, buckets=buckets, registry=self.registry)


def _counts(name: str, meaning: str, labels: list[str], rows: Iterable[tuple[str, ...]]) -> Metric:
    """A gauge of how often each row of label values occurs."""
    family = GaugeMetricFamily(f"gpucheck_{name}", meaning, labels=labels)
    for values, count in Counter(rows).items():
        family.add_metric(values, count)
    return family
