"""`net`: the TCP throughput and latency of each NIC, in pairs."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

from slurm_gpucheck.config import Config
from slurm_gpucheck.deep.cluster import links, pairs
from slurm_gpucheck.deep.cluster.addresses import Nic
from slurm_gpucheck.deep.cluster.pair_verdicts import Figure
from slurm_gpucheck.deep.cluster.planner import Pair
from slurm_gpucheck.deep.cluster.rendezvous import Channel, Rendezvous
from slurm_gpucheck.deep.cluster.throughput import SLACK_SECONDS, LinkResult, ThroughputTest, both_ways
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.model.results import Measurement, Status
from slurm_gpucheck.remote.task import PartnerError, Task
from slurm_gpucheck.system.locations import node_name
from slurm_gpucheck.system.process import Ended
from slurm_gpucheck.tools import iperf3, neper
from slurm_gpucheck.tools.common import Judged

_NEPER = ("tcp_stream", "tcp_rr")
_ROUND_TRIPS = 200
_CONNECT_SECONDS = 5
# For a floor that was measured with many flows, as Google's was.
_MANY_FLOWS_THREADS, _MANY_FLOWS_SECONDS = 16, 10


@deep_check(
    "net",
    scope=Scope.PAIRS,
    may_use=["iperf3", *_NEPER],
    seconds=pairs.time_limit,
    default=True,
    order=20,
    aliases=["neper"],
    shows_faults=["slow"],
    judged_by=["scan.slow_percent"],
)
def net(cluster: ClusterUnderTest) -> None:
    """TCP throughput both ways and latency, for each NIC."""
    for group in cluster.like_groups(cluster.eligible(links.unread_nics)):
        nics = links.own_nics(cluster, group)
        links.report_missing(cluster, nics, Status.WARN)
        with_neper = all(cluster.surveys[node].has(*_NEPER) for node in group)
        nodes = []
        for node in group:
            if not nics[node]:
                cluster.report([node], Status.SKIP, "no interface with an address of its own")
            elif with_neper or cluster.surveys[node].has("iperf3"):
                nodes.append(node)
            else:
                cluster.report_missing_tool([node], "iperf3 was not found: install iperf3 or neper")
        if nodes:
            _NetTest(cluster, nics, with_neper).judge(nodes)


class _NetTest(ThroughputTest):
    def __init__(self, cluster: ClusterUnderTest, nics: links.NicsByNode, with_neper: bool) -> None:
        super().__init__(cluster)
        self.nics, self.with_neper = nics, with_neper
        self.figure = Figure("throughput", "Gb/s", " (neper)" if with_neper else " (iperf3)")
        self.most_links = max(map(len, nics.values()))
        floors = cluster.surveys[next(iter(nics))].floors
        self.floor, self.flows, self.seconds = floors.tcp_gbits, 0, cluster.settings.seconds
        if floors.tcp_flows and with_neper:
            self.flows, self.seconds = floors.tcp_flows, max(self.seconds, _MANY_FLOWS_SECONDS)
        elif floors.tcp_flows:
            self.floor = 0  # iperf3 may run on one thread, and miss it on a healthy NIC

    def floors(self) -> Mapping[str, float]:
        return {name: self.floor for own in self.nics.values() for name in own}

    def read(self, output: str) -> Judged:
        return neper.judge(output) if self.with_neper else iperf3.judge(output)

    def task(self, pair: Pair) -> "MeasureTcp":
        return MeasureTcp(
            rendezvous=self.cluster.rendezvous(pair),
            links=links.nic_links(pair, self.nics),
            with_neper=self.with_neper,
            seconds=round(self.seconds),
            streams=self.cluster.settings.streams,
            flows=self.flows,
            slowed=self.cluster.slowed_nodes(),
        )


@dataclass(frozen=True)
class MeasureTcp(Task[list[LinkResult]]):
    rendezvous: Rendezvous
    links: Sequence[tuple[Nic, Nic]]
    with_neper: bool
    seconds: int
    streams: int
    flows: int  # neper's, in place of `streams`, or 0
    slowed: frozenset[str]  # the nodes that hold back on purpose

    def run(self, config: Config) -> list[LinkResult]:
        with self.rendezvous.connect(2 * (self.seconds + SLACK_SECONDS)) as channel:
            return [self._measure(channel, link) for link in self.links]

    def _measure(self, channel: Channel, link: tuple[Nic, Nic]) -> LinkResult:
        own, peer = link[channel.place], link[1 - channel.place]
        latency = self._round_trip(link[0].address, own.address)
        if None in channel.exchange(latency) or latency is None:
            return LinkResult(own.name, failure=f"{peer.address} cannot be reached from {own.address}")
        if self.with_neper:
            sent, trips = self._neper(channel, own.address, peer.address)
            latency = next((m.value for m in neper.judge(trips.text)[1] if m.name == "latency"), latency)
        else:
            sent = self._iperf3(channel, own.address, peer.address)
        return LinkResult(own.name, sent, measurements=[Measurement("latency", latency, "us")])

    def _round_trip(self, listener: str, own: str) -> float | None:
        """In microseconds, between the tested addresses. It spares a dead link the tool's long retries."""
        meeting, times = self.rendezvous, []
        at = (listener, meeting.port + 1)
        with (
            suppress(PartnerError),
            Channel(at, meeting.token, meeting.place, 2, _CONNECT_SECONDS, own, _CONNECT_SECONDS) as link,
        ):
            until = time.monotonic() + 1
            for _ in range(_ROUND_TRIPS):
                began = time.perf_counter()
                is_late = any(link.exchange(time.monotonic() > until))
                times.append(time.perf_counter() - began)
                if is_late:
                    break
            return median(times) * 1e6
        return None

    def _iperf3(self, channel: Channel, own: str, peer: str) -> Ended:
        port = self.rendezvous.port + 2
        common = ["iperf3", "-B", own, "-p", port]
        client = [*common, "-c", peer, "-J", "-t", self.seconds, "-P", self.streams, "-Z", "-i", 0]
        if node_name() in self.slowed:
            client += ["-b", "8M"]
        return both_ways(channel, port, [*common, "-s", "-1"], client, self.seconds)

    def _neper(self, channel: Channel, own: str, peer: str) -> tuple[Ended, Ended]:
        port = self.rendezvous.port + 2
        common = ["-C", port, "-P", port + 1, "--logtostderr"]
        server, client = ["-H", own], ["-c", "-H", peer, "-L", own]
        stream = ["tcp_stream", *common, "-l", self.seconds]
        if self.flows:
            stream += ["-T", _MANY_FLOWS_THREADS, "-F", self.flows, "--skip-rx-copy"]
        else:
            stream += ["-T", self.streams, "-F", self.streams]
        limit = ["--max-pacing-rate", 1_000_000] if node_name() in self.slowed else []
        sent = both_ways(channel, port, [*stream, *server], [*stream, *client, *limit], self.seconds)
        trips = ["tcp_rr", *common, "-l", 1, "-p", "50,99"]
        return sent, both_ways(channel, port, [*trips, *server], [*trips, *client], 1)
