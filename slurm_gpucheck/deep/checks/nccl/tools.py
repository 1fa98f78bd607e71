"""The two ways to run collectives on sets of nodes: nccl-tests, and our own ranks on PyTorch."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from slurm_gpucheck.deep.checks.nccl.tasks import (
    BecomeNcclTests,
    RankCollectives,
    RunCollectives,
    RunNcclTests,
)
from slurm_gpucheck.deep.cluster import torch_jobs
from slurm_gpucheck.deep.cluster.torch_jobs import JobResult
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest
from slurm_gpucheck.deep.nccl_settings import MULTI_NODE_NVLINK
from slurm_gpucheck.model.results import Action, Status
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.remote.steps import MAX_STEPS
from slurm_gpucheck.tools import nccl_tests

_CPU_MIB = 8
_SLOW_NETWORK_MIB = 128  # enough to fill plain Ethernet, over which a larger message would time out


class Run(NamedTuple):
    """The collectives on one set of nodes."""

    busbw: Mapping[str, float] = {}  # by collective
    failure: str = ""
    wrong_values: bool = False
    tool_trouble: bool = False
    out: Mapping[str, str] = {}  # the nodes on which the tool did not work
    sockets: bool = False
    not_started: str = ""  # why nccl-tests did not start its ranks, through no fault of the nodes


class Unusable(Exception):
    """nccl-tests is installed, but cannot start its ranks here."""


class Tool(ABC):
    note = ""  # to end a message with
    least_mib = 0

    def __init__(self, cluster: ClusterUnderTest, nodes: Sequence[str]) -> None:
        self.cluster, self.survey = cluster, cluster.surveys[nodes[0]]

    @abstractmethod
    def run(self, node_sets: Sequence[Sequence[str]]) -> list[Run]:
        """All sets at once. They have the same size."""

    def message_mib(self, node_count: int) -> int:
        floors, wanted = self.survey.floors, max(self.cluster.settings.nccl_mib, self.least_mib)
        if not self.survey.gpus:
            return _CPU_MIB
        if node_count == 1 or self.survey.nccl_env.get(MULTI_NODE_NVLINK) == "1":
            return wanted
        if self.survey.has_rdma or floors.nccl_pair_gbytes:
            return max(wanted, floors.nccl_pair_mib)
        return min(wanted, _SLOW_NETWORK_MIB)


class OwnRanks(Tool):
    def __init__(self, cluster: ClusterUnderTest, nodes: Sequence[str]) -> None:
        super().__init__(cluster, nodes)
        self.note = torch_jobs.note(cluster, nodes)

    def run(self, node_sets: Sequence[Sequence[str]]) -> list[Run]:
        mib = self.message_mib(len(node_sets[0]))
        results = torch_jobs.run(self.cluster, node_sets, lambda job: RunCollectives(job, mib))
        return [self._read(result) for result in results]

    def _read(self, result: JobResult[RankCollectives]) -> Run:
        if result.failure:
            return Run(failure=result.failure, out=result.out)
        ranks = result.all_ranks
        if any(rank.world != len(ranks) for rank in ranks):
            return Run(out=dict.fromkeys(result.ranks, f"its {len(ranks)} ranks did not work together"))
        names = list(ranks[0].collectives)
        if wrong := [name for name in names if any(rank.collectives[name].wrong for rank in ranks)]:
            return Run(failure=f"wrong values in {', '.join(wrong)}", wrong_values=True)
        busbw = {name: min(rank.collectives[name].busbw for rank in ranks) for name in names}
        return Run(busbw, sockets=result.sockets and len(result.ranks) > 1)


class NcclTests(Tool):
    note = " (nccl-tests)"

    def __init__(self, cluster: ClusterUnderTest, nodes: Sequence[str]) -> None:
        super().__init__(cluster, nodes)
        self.has_started_across_nodes = False

    def run(self, node_sets: Sequence[Sequence[str]]) -> list[Run]:
        """Raises Unusable if it starts on no set, as when it is built without MPI, or Slurm lacks pmix."""
        across_nodes = len(node_sets[0]) > 1
        with ThreadPoolExecutor(MAX_STEPS) as pool:
            runs = list(pool.map(self._across if across_nodes else self._inside, node_sets))
        if all(run.not_started for run in runs) and not self.has_started_across_nodes:
            raise Unusable(runs[0].not_started)
        if across_nodes:
            self.has_started_across_nodes = True
        return runs

    def _command(self, node_count: int, gpus_per_process: int) -> list[str]:
        folder, size = self.cluster.settings.nccl_tests, f"{self.message_mib(node_count)}M"
        program = os.path.join(folder, f"{self.survey.floors.nccl_collective}_perf")
        return [program, "-b", size, "-e", size, "-n", "5", "-w", "1", "-c", "1", "-g", str(gpus_per_process)]

    def _inside(self, nodes: Sequence[str]) -> Run:
        node, limit = nodes[0], self.cluster.settings.timeout_seconds
        survey = self.cluster.surveys[node]
        gpus = [gpu.uuid for gpu in survey.gpus]
        task = RunNcclTests(self._command(1, len(gpus)), gpus, survey.nccl_env, limit)
        answer = self.cluster.run([{node: task}], limit + 15)[node]
        if answer.value is None:
            return Run(out={node: answer.problem})
        return self._read(nodes, answer.value.text, has_hung=answer.value.code is None)

    def _across(self, nodes: Sequence[str]) -> Run:
        surveys = {node: self.cluster.surveys[node] for node in nodes}
        task = BecomeNcclTests(
            self._command(len(nodes), 1),
            {node: [gpu.uuid for gpu in survey.gpus] for node, survey in surveys.items()},
            {node: survey.nccl_env for node, survey in surveys.items()},
        )
        limit, began = self.cluster.settings.timeout_seconds, time.monotonic()
        output = self.cluster.context.launcher.program(nodes, len(self.survey.gpus), task, limit)
        has_hung = time.monotonic() - began > limit and not nccl_tests.read(output).is_complete
        return self._read(nodes, output, has_hung)

    def _read(self, nodes: Sequence[str], output: str, has_hung: bool) -> Run:
        self.cluster.keep_raw(f"nccl-tests-{nodes[0]}-{nodes[-1]}-of-{len(nodes)}.txt", output)
        findings, measured = nccl_tests.judge_either(output)
        verdict, across_nodes = findings[0], len(nodes) > 1
        if verdict.status is Status.FAIL:
            return Run(failure=verdict.message, wrong_values=verdict.action is not Action.RECHECK)
        hosts, expected = nccl_tests.read(output).hosts, len(self.survey.gpus) * len(nodes)
        if has_hung:  # across nodes and before the list of ranks, it may be MPI that hangs
            why = "nccl-tests did not finish in time"
            return Run(failure=why, not_started=why if across_nodes and not hosts else "")
        if hosts and (len(hosts), len(set(hosts.values()))) != (expected, len(nodes)):
            ran = f"{counted(len(hosts), 'rank')} on {counted(len(set(hosts.values())), 'host')}"
            why = f"nccl-tests ran {ran}, not {expected} on {len(nodes)}: is it built with MPI=1?"
            return Run(out=dict.fromkeys(nodes, why), not_started=why)
        if verdict.status is Status.UNKNOWN or not hosts:
            why = "" if hosts else verdict.message
            if across_nodes:  # other pairs will tell which of the nodes it is
                return Run(failure=verdict.message, tool_trouble=True, not_started=why)
            return Run(out={nodes[0]: verdict.message}, not_started=why)
        sockets = across_nodes and bool(nccl_tests.SOCKETS.search(output))
        return Run({self.survey.floors.nccl_collective: measured[0].value}, sockets=sockets)
