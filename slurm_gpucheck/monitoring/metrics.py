"""The sweeper's Prometheus metrics."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, Metric

from slurm_gpucheck.config.operations import NOTICE_KINDS
from slurm_gpucheck.model.reason import Withheld
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.slurm.model import Node

MINUTE, HOUR, DAY = 60, 3600, 86400
FOREIGN = "other"  # people's reasons are free text, which would make a series of each


class Metrics:
    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = prometheus.CollectorRegistry()
        self._gauges: list[Metric] = []
        self._last_pass = 0.0
        self._out: Counter[str] = Counter()
        self.node_seconds = self._counter(
            "drained_node_seconds", "Time out of service, over all nodes.", "cause"
        )
        self.events = self._counter("events", "Drains, resumes, holds, remedies, storms, errors.", "kind")
        self.sweeps = self._counter("sweeps", "Deep tests of a node, by verdict.", "status")
        self.notifications = self._counter("notifications", "Messages, by result.", "result")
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
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        yield from self._gauges

    def observe(self, nodes: Sequence[Node], paused: bool, storms: Collection[str], now: float) -> None:
        """`now` is on the monotonic clock. The time since the last pass goes to the nodes that it saw out."""
        out = [node for node in nodes if node.out_of_service]
        for cause, count in self._out.items():
            self.node_seconds.labels(cause).inc(count * (now - self._last_pass))
        self._last_pass, self._out = now, Counter(_cause(node) for node in out)
        for cause in self._out:
            self.node_seconds.labels(cause)
        self._gauges = list(_gauges(nodes, out, paused, storms))  # swapped whole: a scrape sees one pass

    def _counter(self, name: str, meaning: str, label: str) -> prometheus.Counter:
        return prometheus.Counter(f"gpucheck_{name}", meaning, [label], registry=self.registry)

    def _histogram(self, name: str, meaning: str, buckets: Sequence[float]) -> prometheus.Histogram:
        return prometheus.Histogram(f"gpucheck_{name}", meaning, buckets=buckets, registry=self.registry)


def _gauges(
    nodes: Sequence[Node], out: list[Node], paused: bool, storms: Collection[str]
) -> Iterator[Metric]:
    comments = (Withheld.parse(node.comment) for node in nodes if node.comment and not node.out_of_service)
    yield GaugeMetricFamily("gpucheck_sweeper_last_pass_timestamp_seconds", "Its last pass.", time.time())
    yield GaugeMetricFamily("gpucheck_paused", "1 while automatic action is paused.", int(paused))
    yield GaugeMetricFamily("gpucheck_nodes", "Nodes that Slurm knows.", len(nodes))
    yield _counted(
        "drained_nodes", "Nodes out of service.", "cause state", [(_cause(n), _state(n)) for n in out]
    )
    yield _counted(
        "withheld_nodes",
        "Nodes in service with a fault that a hook did not drain for.",
        "cause why",
        [(held.reason.check or FOREIGN, held.why) for held in comments if held],
    )
    yield _counted("storm", "1 for each check whose breaker is open.", "cause", [(c,) for c in set(storms)])


def _counted(name: str, meaning: str, labels: str, rows: Sequence[tuple[str, ...]]) -> Metric:
    family = GaugeMetricFamily(f"gpucheck_{name}", meaning, labels=labels.split())
    for values, count in Counter(tuple(one_line(value, 60) for value in row) for row in rows).items():
        family.add_metric(values, count)
    return family


def _cause(node: Node) -> str:
    return one_line(reason.check or reason.word, 60) if (reason := node.our_reason) else FOREIGN


def _state(node: Node) -> str:
    return reason.word if (reason := node.our_reason) else FOREIGN
