"""`nccl`: collectives inside each node, in pairs, and across all the nodes that passed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median

from slurm_gpucheck.baseline import site
from slurm_gpucheck.deep.checks.nccl import whole_racks
from slurm_gpucheck.deep.checks.nccl.tools import NcclTests, OwnRanks, Run, Tool, Unusable
from slurm_gpucheck.deep.cluster import pairs, racks, torch_jobs
from slurm_gpucheck.deep.cluster.pair_verdicts import Figure
from slurm_gpucheck.deep.cluster.planner import Trial
from slurm_gpucheck.deep.cluster_under_test import ClusterUnderTest
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.deep.survey import NCCL_TESTS
from slurm_gpucheck.model.results import Action, Measurement, Status
from slurm_gpucheck.model.text import counted
from slurm_gpucheck.slurm.racks import members
from slurm_gpucheck.system.hostlist import fold

_INSIDE = "inside the node"


@deep_check(
    "nccl",
    scope=Scope.PAIRS,
    may_use=[NCCL_TESTS, "torch"],
    seconds=pairs.time_limit,
    default=True,
    order=40,
    shows_faults=["slow", "corrupt"],
    judged_by=["scan.slow_percent"],
)
def nccl(cluster: ClusterUnderTest) -> None:
    """Verified collectives in a node, in pairs and across all nodes."""
    for group in torch_jobs.groups(cluster):
        if len(group) == 1 and len(cluster.surveys[group[0]].gpus) < 2:
            cluster.report_uncompared(group, "one rank, and no like node to pair with")
            continue
        surveys = [cluster.surveys[node] for node in group]
        # Only our own ranks can plant a fault.
        if all(survey.gpus and survey.has(NCCL_TESTS) for survey in surveys) and not cluster.request.faults:
            _NcclTest(cluster, group, NcclTests(cluster, group)).run()
        elif nodes := cluster.with_tools(group, "torch"):
            _NcclTest(cluster, nodes, OwnRanks(cluster, nodes)).run()


class _NcclTest(pairs.PairTest):
    def __init__(self, cluster: ClusterUnderTest, nodes: Sequence[str], tool: Tool) -> None:
        super().__init__(cluster)
        self.nodes, self.tool, self.survey = nodes, tool, cluster.surveys[nodes[0]]
        self.collective = self.survey.floors.nccl_collective
        self.on_cpus = not self.survey.gpus
        self.figure = Figure("busbw", "GB/s", tool.note)
        self.on_sockets: set[str] = set()
        self.off_sockets: set[str] = set()
        self.last = Run()

    def run(self, inside_too: bool = True) -> None:
        nodes = self.nodes
        try:
            if inside_too and len(self.survey.gpus) > 1:
                nodes, inside_too = self._inside(), False
            if not self.cluster.without_partners(nodes):
                return
            if len(nodes) > 1 and racks.has_nvlink_between(self.cluster, nodes):
                self._both_ways(nodes)
            else:
                self._across(nodes)
        except Unusable as error:
            self._fall_back(nodes, str(error), inside_too)

    def _fall_back(self, nodes: Sequence[str], why: str, inside_too: bool) -> None:
        cluster = self.cluster
        with_torch = [node for node in nodes if cluster.surveys[node].has("torch")]
        cluster.report_missing_tool([node for node in nodes if node not in with_torch], why)
        if with_torch:
            cluster.progress(f"on to PyTorch, since {why}")
            _NcclTest(cluster, with_torch, OwnRanks(cluster, with_torch)).run(inside_too)

    def _inside(self) -> list[str]:
        """Returns the nodes that go on to pairs."""
        cluster, subjects = self.cluster, self.cluster.without_partners(self.nodes)
        if not subjects:
            return []
        cluster.progress(f"inside {counted(len(subjects), 'node')}")
        runs = dict(zip(subjects, self.tool.run([[node] for node in subjects]), strict=True))
        speeds = [run.busbw[self.collective] for run in runs.values() if run.busbw]
        baseline = site.least(cluster.config, "nccl.busbw", "GB/s", self.survey.profile, 1)
        floor = max(self.survey.floors.nccl_node_gbytes, baseline)
        sound = [node for node in self.nodes if node not in subjects]
        for node, run in runs.items():
            self.last = run
            status, message, action = self._inside_verdict(run, speeds, floor)
            # Wrong values on every one of several nodes are likelier the software's.
            is_wrong = run.wrong_values and (bool(speeds) or len(runs) == 1)
            cluster.report(
                [node], status, message, Action.INSPECT if is_wrong else action, wrong_result=is_wrong
            )
            if run.busbw:
                cluster.measure(node, Measurement("busbw", run.busbw[self.collective], "GB/s", _INSIDE), 1)
            if status is Status.PASS:
                sound.append(node)
        return sound

    def _inside_verdict(self, run: Run, speeds: Sequence[float], floor: float) -> tuple[Status, str, Action]:
        if run.out:
            return Status.UNKNOWN, min(run.out.values()), Action.NONE
        if run.failure:  # what stops every node alike is likelier the software
            status = Status.FAIL if speeds or run.wrong_values else Status.UNKNOWN
            return status, f"{_INSIDE}: {run.failure}", Action.RECHECK
        speed = run.busbw[self.collective]
        text = f"busbw {speed:.4g} GB/s among its {len(self.survey.gpus)} GPUs"
        if speed < floor:
            return Status.FAIL, f"{text}, floor {floor:.4g}", Action.INSPECT
        if speed < median(speeds) * (1 - self.cluster.settings.slow_percent / 100):
            return Status.FAIL, f"{text}, its peers {median(speeds):.4g}", Action.INSPECT
        return Status.PASS, text + self.tool.note, Action.NONE

    def _both_ways(self, nodes: Sequence[str]) -> None:
        """Left to itself, NCCL would take NVLink inside a rack, and never show a bad NIC there."""
        by_nvlink = racks.OverOneWay(self.cluster, over_nvlink=True)
        by_nics = racks.OverOneWay(self.cluster, over_nvlink=False)
        _NvlinkTest(by_nvlink, nodes, type(self.tool)(by_nvlink, nodes)).run_in_racks()
        of_nics = _NcclTest(by_nics, nodes, type(self.tool)(by_nics, nodes))
        of_nics.figure = Figure("busbw", "GB/s", f" over the NICs{self.tool.note}")
        of_nics._across(nodes)

    def _across(self, nodes: Sequence[str]) -> None:
        cluster = self.cluster
        if len(self.nodes) == 1 and self.last.busbw:
            if cluster.is_owed_by(nodes[0]):
                cluster.report(nodes, Status.UNKNOWN, "no like node to pair with")
            self._measure_totals(self.last, 1)
            return
        good = self.judge(nodes)
        if len(good) > 1 and cluster.is_named:
            self._all_together(good, self.last if len(nodes) == 2 else None)
        if self.survey.has_rdma or self.survey.floors.nccl_pair_gbytes:
            text = "NCCL fell back to sockets between nodes"
            cluster.report(sorted(self.on_sockets), Status.WARN, text, Action.CONFIG)
        else:
            cluster.report(sorted(self.on_sockets), Status.PASS, "NCCL used sockets between nodes")

    def floors(self) -> Mapping[str, float]:
        """With no RDMA, a cloud's floor is for its plugin. If no pair uses that, the test lacks it."""
        floors = self.survey.floors
        is_for_a_plugin = floors.nccl_pair_mib and not self.survey.has_rdma
        if is_for_a_plugin and self.on_sockets and not self.off_sockets:
            return {"": 0}
        return {"": floors.nccl_pair_gbytes}

    def run_round(self, planned: list[Trial]) -> list[Trial]:
        trials = []
        for trial, run in zip(planned, self.tool.run([trial.pair for trial in planned]), strict=True):
            self.last = run
            if run.busbw:
                (self.on_sockets if run.sockets else self.off_sockets).update(trial.pair)
            figures = {"": run.busbw[self.collective]} if run.busbw else {}
            trials.append(
                Trial(
                    trial.pair,
                    trial.purpose,
                    figures,
                    run.failure,
                    run.out,
                    run.wrong_values,
                    run.tool_trouble,
                )
            )
        return trials

    def _all_together(self, nodes: Sequence[str], run: Run | None) -> None:
        """`run` is their result, where a pair has been the whole set."""
        cluster, where = self.cluster, f"across {fold(nodes)}"
        if run is None:
            cluster.progress(f"all {len(nodes)} good nodes together")
            run = self.tool.run([nodes])[0]
        if run.out:
            cluster.report_shared(Status.UNKNOWN, f"{where}: {fold(run.out)}: {min(run.out.values())}")
        elif run.failure:
            status = Status.UNKNOWN if run.tool_trouble else Status.FAIL
            cluster.report_shared(status, f"{where}, though each pair works: {run.failure}")
        else:
            ranks = len(nodes) * max(1, len(self.survey.gpus))
            text = f"busbw {run.busbw[self.collective]:.4g} GB/s {where}, {ranks} ranks{self.tool.note}"
            cluster.report_shared(Status.PASS, text)
            self._measure_totals(run, len(nodes))

    def _measure_totals(self, run: Run, together: int) -> None:
        for collective, speed in run.busbw.items():
            name = "busbw" if collective == self.collective else f"busbw_{collective}"
            self.cluster.measure(None, Measurement(name, speed, "GB/s"), together)


class _NvlinkTest(_NcclTest):
    over_nvlink = True

    def floors(self) -> Mapping[str, float]:
        """The profile's floor for a pair is that of its NICs."""
        return {"": 0}

    def run_in_racks(self) -> None:
        self.figure = Figure("nvlink_busbw", "GB/s", self.tool.note)
        rack_of = racks.racks_of(self.cluster, self.nodes)
        sizes = Counter(rack_of.values())
        alone = [node for node in self.nodes if sizes[rack_of[node]] == 1]
        self.cluster.report_uncompared(alone, "no other node of its rack to pair with over NVLink")
        good = self.judge([node for node in self.nodes if node not in alone])
        whole_racks.all_reduce_in_each(self.tool, members({node: rack_of[node] for node in good}))
