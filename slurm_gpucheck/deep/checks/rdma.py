"""`rdma`: the write bandwidth of each rail, in pairs."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.schema import setting
from slurm_gpucheck.deep import numa
from slurm_gpucheck.deep.cluster import links, pairs, rdma_ports
from slurm_gpucheck.deep.cluster.pair_verdicts import Figure
from slurm_gpucheck.deep.cluster.planner import Pair
from slurm_gpucheck.deep.cluster.rdma_ports import Rail
from slurm_gpucheck.deep.cluster.rendezvous import Channel, Rendezvous
from slurm_gpucheck.deep.cluster.throughput import SLACK_SECONDS, LinkResult, ThroughputTest, both_ways
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest, Obstacle
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.deep.survey import Survey
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.results import Measurement, Status
from slurm_gpucheck.remote.task import Task
from slurm_gpucheck.system import process
from slurm_gpucheck.tools import perftest
from slurm_gpucheck.tools.common import Judged
from slurm_gpucheck.vendors import programs

_PROGRAM = "ib_write_bw"
_LEAST_SECONDS = 4  # it discards the first and last seconds
_SETUP_SECONDS = 4
# How a perftest that was built without CUDA, or for another one, refuses GPU memory.
_NO_CUDA = re.compile(r"cuda|cuInit|unsupported memory", re.IGNORECASE)


@deep_check(
    "rdma",
    scope=Scope.PAIRS,
    needs=[_PROGRAM],
    seconds=pairs.time_limit,
    default=True,
    order=30,
    judged_by=["scan.slow_percent"],
)
def rdma(
    cluster: ClusterUnderTest,
    *,
    traffic_class: int = setting(0, "The RoCE traffic class. 0: NCCL_IB_TC, where it is set.", most=255),
) -> None:
    """`ib_write_bw` both ways, for each rail."""
    is_wanted = any(map(cluster.is_required_of, cluster.subjects))

    def obstacle(survey: Survey) -> Obstacle | None:
        if not survey.rails:
            return Obstacle(Status.SKIP, "no active InfiniBand or RoCE port")
        on_infiniband = all(rail.gid is None for rail in survey.rails)
        if not survey.expects_rdma and not (is_wanted and on_infiniband):
            return Obstacle(Status.SKIP, f"the profile {survey.profile} names no RDMA port")
        return None

    for group in cluster.like_groups(cluster.eligible(obstacle)):
        names = {node: [rail.name for rail in cluster.surveys[node].rails] for node in group}
        links.report_missing(cluster, names, Status.WARN)
        _RdmaTest(cluster, group, traffic_class).judge(group)


class End(NamedTuple):
    """One end of a link, with the options that put the test on the path that jobs use."""

    rail: Rail
    pkey_index: int = 0
    traffic_class: int = 0
    service_level: int = 0


class _RdmaTest(ThroughputTest):
    figure = Figure("throughput", "Gb/s")

    def __init__(self, cluster: ClusterUnderTest, nodes: Sequence[str], traffic_class: int) -> None:
        super().__init__(cluster)
        self.surveys, self.traffic_class = [cluster.surveys[node] for node in nodes], traffic_class
        self.most_links = max(len(survey.rails) for survey in self.surveys)
        self.seconds = max(_LEAST_SECONDS, round(cluster.settings.seconds))

    def floors(self) -> Mapping[str, float]:
        """A storage port may be slower by design than the floor of the compute ports."""
        floor = self.surveys[0].floors.rdma_gbits
        rails = (rail for survey in self.surveys for rail in survey.rails)
        return {rail.name: floor if rail.rate > floor else 0 for rail in rails}

    def read(self, output: str) -> Judged:
        return perftest.judge(output)

    def task(self, pair: Pair) -> "MeasureRdma":
        one, other = (self.cluster.surveys[node] for node in pair)
        ends = []
        for rails in links.rail_links(one.rails, other.rails):
            indices = rdma_ports.pkey_indices(rails)
            ends.append((self._end(one, rails[0], indices[0]), self._end(other, rails[1], indices[1])))
        return MeasureRdma(self.cluster.rendezvous(pair), ends, round(self.seconds))

    def _end(self, survey: Survey, rail: Rail, pkey_index: int) -> End:
        def of_nccl(name: str, default: int) -> int:
            value = survey.nccl_settings.get(name, "")
            return int(value) if value.isdecimal() else default

        service_level = of_nccl("NCCL_IB_SL", 0)
        if rail.gid is None:
            return End(rail, of_nccl("NCCL_IB_PKEY", pkey_index), service_level=service_level)
        return End(rail, 0, self.traffic_class or of_nccl("NCCL_IB_TC", 0), service_level)


@dataclass(frozen=True)
class MeasureRdma(Task[list[LinkResult]]):
    rendezvous: Rendezvous
    links: Sequence[tuple[End, End]]
    seconds: int

    def run(self, config: Config) -> list[LinkResult]:
        all_cpus, results = os.sched_getaffinity(0), []
        with self.rendezvous.connect(2 * (self.seconds + _SETUP_SECONDS + SLACK_SECONDS)) as channel:
            for link in self.links:
                numa.move_near(link[channel.place].rail.address)
                results.append(self._measure(channel, link[channel.place]))
                os.sched_setaffinity(0, all_cpus)
        return results

    def _measure(self, channel: Channel, end: End) -> LinkResult:
        """From GPU memory where both ends can, and else from the host's."""
        can_use_gpu = bool(end.rail.gpu) and _has_cuda_option()
        if all(channel.exchange(can_use_gpu)) and (sent := self._write_from_gpu(channel, end)):
            return LinkResult(end.rail.name, sent, measurements=[Measurement("gpudirect", 1, "")])
        return LinkResult(end.rail.name, self._write(channel, end))

    def _write_from_gpu(self, channel: Channel, end: End) -> process.Ended | None:
        """None, on both nodes, if either's perftest cannot use CUDA after all."""
        try:
            sent = self._write(channel, end, "--use_cuda=0")
        except GpucheckError:
            return None  # the test from host memory raises too, unless CUDA was the cause
        lacks_cuda = bool(sent.code and _NO_CUDA.search(sent.errors))
        return None if any(channel.exchange(lacks_cuda)) else sent

    def _write(self, channel: Channel, end: End, *options: str) -> process.Ended:
        rail, port = end.rail, self.rendezvous.port + 2
        command = [_PROGRAM, "-d", rail.device, "-i", rail.number, "-p", port, "-s", 1 << 20, "-q", 2]
        if rail.gid is not None:
            command += ["-x", rail.gid]
        path = {"pkey_index": end.pkey_index, "tclass": end.traffic_class, "sl": end.service_level}
        command += [f"--{option}={value}" for option, value in path.items() if value]
        command += ["-D", self.seconds, "-F", "--report_gbits", *options]
        client = [*command, self.rendezvous.hosts[1 - channel.place]]
        env = programs.environment_for([rail.gpu] if rail.gpu else [])
        return both_ways(channel, port, command, client, self.seconds + _SETUP_SECONDS, env)


@cache
def _has_cuda_option() -> bool:
    return "--use_cuda" in process.run([_PROGRAM, "--help"], 10).text
