"""The engine and the checks across nodes, with made-up nodes that answer its tasks in this process."""

import pytest

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.profiles import Floors, resolve
from slurm_gpucheck.deep import nccl_settings
from slurm_gpucheck.deep.checks.nccl.tasks import Collective, RankCollectives, RunCollectives, RunNcclTests
from slurm_gpucheck.deep.checks.net import MeasureTcp
from slurm_gpucheck.deep.checks.rdma import MeasureRdma
from slurm_gpucheck.deep.checks.storage.workloads import ClientResult, Output
from slurm_gpucheck.deep.cluster.addresses import Nic
from slurm_gpucheck.deep.cluster.ranks import NodeRanks
from slurm_gpucheck.deep.cluster.rdma_ports import Rail
from slurm_gpucheck.deep.cluster.throughput import LinkResult
from slurm_gpucheck.deep.cluster.workspace import PathFacts
from slurm_gpucheck.deep.context import RunContext
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.deep.survey import FreeGpu, Survey, TakeSurvey
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.remote.task import Answer, Upgrade
from slurm_gpucheck.scan import engine
from slurm_gpucheck.system.process import Ended
from tests.support import tool_output

NODES = ["n1", "n2", "n3", "n4"]
GPUS = [FreeGpu(f"GPU-{number}", f"GPU{number}", f"0000:0{number}:00.0") for number in range(2)]
RAIL = Rail("mlx5_0", "mlx5_0", 1, 400, "0000:60:00.0")
IPERF3_AT_20 = '{"end": {"sum_sent": {"bits_per_second": 2e10}, "sum_received": {"bits_per_second": 2e10}}}'


class Nodes:
    """Healthy, but for what a test gives them. `surveys` and `answers` are by node."""

    def __init__(self, surveys=None, answers=None, mpi_output=None, sockets=False, **survey):
        self.survey, self.surveys, self.answers = survey, surveys or {}, answers or {}
        self.mpi_output, self.sockets = mpi_output, sockets
        self.tasks = []

    def run(self, groups, seconds):
        self.tasks += [task for group in groups for task in group.values()]
        return {node: self.answer(node, task) for group in groups for node, task in group.items()}

    def answer(self, node, task):
        given = self.answers.get(node)
        if given and (given.upgrade or not isinstance(task, TakeSurvey)):
            return given
        if isinstance(task, TakeSurvey):
            nic = Nic("eth0", f"10.0.0.{node[1:]}", "10.0.0.0/24", 1500)
            fields = {"nics": [nic], "rails": [RAIL], "has_rdma": True} | self.survey
            return Answer(Survey(node, **fields | self.surveys.get(node, {})))
        if isinstance(task, MeasureRdma):
            return Answer([LinkResult("mlx5_0", Ended(0, tool_output.perftest(390), "")) for _ in task.links])
        if isinstance(task, MeasureTcp):
            return Answer([LinkResult("eth0", Ended(0, IPERF3_AT_20, ""))])
        if isinstance(task, RunNcclTests):
            return Answer(Ended(0, tool_output.nccl_tests([node] * 2), ""))
        if isinstance(task, RunCollectives):
            results = dict.fromkeys(["all_reduce", "all_gather"], Collective(1, 0, 20.0))
            ranks = [RankCollectives(results, 2 * len(task.job.gpus))] * 2
            return Answer(NodeRanks(ranks, sockets=self.sockets))
        return Answer(ClientResult({"mdtest": Output([tool_output.mdtest(1000)])}, PathFacts(9, False)))

    def program(self, nodes, per_node, task, seconds):
        self.tasks.append(task)
        return self.mpi_output or tool_output.nccl_tests(sorted(list(nodes) * per_node))

    def last(self, kind):
        return [task for task in self.tasks if isinstance(task, kind)][-1]


def run(nodes, checks, names=NODES, named=False, config=None, **context):
    request = Request(tuple(checks.split()), named=tuple(checks.split()) if named else ())
    request = request._replace(tables={"storage": {"path": "/no/such/place"}})
    return engine.run(RunContext(Config(config), nodes, **context), request, names)


def verdicts(outcome, check=None):
    def weight(status):
        return ["skip", "pass", "warn", "unknown", "fail"].index(status)

    return [
        max((f.status.value for f in report.findings if check in (None, f.check)), key=weight)
        for report in outcome.reports
    ]


def text(outcome):
    return "\n".join(finding.message for report in outcome.reports for finding in report.findings)


def test_a_name_that_nothing_implements_is_an_error():
    with pytest.raises(GpucheckError, match="no check 'nic-state'"):
        run(Nodes(), "net nic-state")


def test_a_node_of_another_version_is_unknown_and_costs_its_partners_nothing():
    old = Answer(problem=Upgrade.NODE.message, upgrade=Upgrade.NODE)
    outcome = run(Nodes(answers={"n2": old}, missing_tools={"tcp_stream": "install neper"}), "net rdma")
    assert verdicts(outcome, "net") == verdicts(outcome, "rdma") == ["pass", "unknown", "pass", "pass"]
    assert outcome.upgrades == {"n2": Upgrade.NODE}
    assert not any("n2" in pair.trial.pair for pair in outcome.pairs)


def test_a_missing_tool_is_unknown_only_where_its_check_is_required_and_the_others_still_run():
    nodes = Nodes(missing_tools={"ib_write_bw": "install perftest", "tcp_stream": "install neper"})
    outcome = run(nodes, "net rdma", owed={"n1": {"rdma"}}, required={"n2": {"rdma"}, "n3": {"net"}})
    assert verdicts(outcome, "rdma") == ["unknown", "unknown", "skip", "skip"]
    assert verdicts(outcome, "net") == ["pass"] * 4
    assert verdicts(run(nodes, "rdma", named=True)) == ["unknown"] * 4


@pytest.mark.parametrize("check", ["rdma", "nccl", "storage"])
def test_only_a_real_comparison_pays_for_an_owed_check(check):
    nodes, owed = Nodes(gpus=GPUS, has_gpus=True), {"n1": {check}}
    assert verdicts(run(nodes, check, ["n1"])) in (["pass"], ["skip"])
    assert verdicts(run(nodes, check, ["n1"], owed=owed)) == ["unknown"]
    assert verdicts(run(nodes, check, NODES[:3], owed=owed, partners=NODES[1:3])) == ["pass"]


def test_partners_that_drop_out_leave_no_comparison():
    gone = dict.fromkeys(["n3", "n4"], Answer(problem="no answer", lost=True))
    outcome = run(Nodes(answers=gone), "rdma", owed={"n1": {"rdma"}}, partners=["n3", "n4"])
    assert verdicts(outcome) == ["unknown", "pass"]


@pytest.mark.parametrize(
    "answer",
    [Answer(problem="no answer", lost=True), Answer(problem=Upgrade.NODE.message, upgrade=Upgrade.NODE)],
    ids=["in the test", "before it"],
)
def test_a_node_that_is_left_alone_is_told_which_partner_dropped_out_and_why(answer):
    outcome = run(Nodes(answers={"n2": answer}), "rdma", ["n1", "n2"], owed={"n1": {"rdma"}}, partners=["n2"])
    assert verdicts(outcome) == ["unknown"] and f"n2 dropped out: {answer.problem}" in text(outcome)


@pytest.mark.parametrize(
    ("ended", "status", "words"),
    [
        (Ended(1, " #bytes", " Completion with error at client"), "fail", "Completion with error"),
        (Ended(None, "", ""), "fail", "did not finish in time"),
        (Ended(127, "", "error while loading shared libraries: libefa.so.1"), "unknown", "libefa.so.1"),
    ],
)
def test_a_broken_link_fails_its_node_and_a_broken_tool_does_not(ended, status, words):
    outcome = run(Nodes(answers={"n2": Answer([LinkResult("mlx5_0", ended)])}), "rdma")
    assert verdicts(outcome) == ["pass", status, "pass", "pass"] and words in text(outcome)
    assert any(ended.errors in saved for name, saved in outcome.raw.items() if "n2-to" in name)


def test_under_a_profile_with_no_ports_only_wanted_infiniband_is_tested():
    roce = [RAIL._replace(gid=3, netdev="eth0")]
    assert verdicts(run(Nodes(expects_rdma=False), "rdma")) == ["skip"] * 4
    assert verdicts(run(Nodes(expects_rdma=False), "rdma", named=True)) == ["pass"] * 4
    assert verdicts(run(Nodes(expects_rdma=False, rails=roce), "rdma", named=True)) == ["skip"] * 4


@pytest.mark.parametrize(
    ("one", "other", "indices"),
    [
        ({0: 0xFFFF}, {0: 0xFFFF}, [0, 0]),
        ({0: 0x7FFF, 1: 0x8005}, {0: 0x7FFF, 2: 0x8005}, [1, 2]),
        ({0: 0x8005, 1: 0x7FFF}, {0: 0x7FFF, 1: 0x8005}, [0, 1]),
        ({0: 0x7FFF}, {0: 0xFFFF}, [0, 0]),
        ({}, {}, [0, 0]),
    ],
)
def test_each_end_uses_its_own_index_of_a_partition_in_which_both_can_talk(one, other, indices):
    nodes = Nodes(
        {"n1": {"rails": [RAIL._replace(pkeys=one)]}, "n2": {"rails": [RAIL._replace(pkeys=other)]}}
    )
    run(nodes, "rdma", NODES[:2])
    assert [end.pkey_index for end in nodes.last(MeasureRdma).links[0]] == indices


def test_roce_runs_in_the_traffic_class_of_jobs():
    nodes = Nodes(rails=[RAIL._replace(gid=3)], nccl_settings={"NCCL_IB_TC": "106"})
    run(nodes, "rdma")
    assert nodes.last(MeasureRdma).links[0][0].traffic_class == 106
    run(nodes, "rdma", config={"deep": {"checks": {"rdma": {"traffic_class": 41}}}})
    assert nodes.last(MeasureRdma).links[0][0].traffic_class == 41


def test_rails_are_matched_by_slot_whatever_they_are_called():
    second = Rail("mlx5_1", "mlx5_1", 1, 400, "0000:61:00.0")
    swapped = [RAIL._replace(address=second.address), second._replace(address=RAIL.address)]
    nodes = Nodes({"n1": {"rails": [RAIL, second]}, "n2": {"rails": swapped}})
    run(nodes, "rdma", NODES[:2])
    assert [(a.rail.name, b.rail.name) for a, b in nodes.last(MeasureRdma).links] == [
        ("mlx5_0", "mlx5_1"),
        ("mlx5_1", "mlx5_0"),
    ]


def test_googles_tcp_floor_holds_only_for_googles_test_and_a_sites_own_for_any():
    google, no_neper = resolve("a3-highgpu-8g", {}, "").floors, {"tcp_stream": "install it"}
    assert verdicts(run(Nodes(floors=google, missing_tools=no_neper), "net")) == ["pass"] * 4
    assert "floor 50" in text(run(Nodes(floors=Floors({"tcp_gbits": 50}), missing_tools=no_neper), "net"))
    run(with_neper := Nodes(floors=google), "net")
    assert with_neper.last(MeasureTcp).flows == 200


@pytest.mark.parametrize(
    "output",
    [
        "srun: error: Invalid MPI type 'pmix', --mpi=list for acceptable types",
        tool_output.nccl_tests(["n1"]) * 2 + tool_output.nccl_tests(["n2"]) * 2,
    ],
    ids=["no pmix", "no MPI"],
)
def test_nccl_tests_that_cannot_span_nodes_give_way_to_pytorch(output):
    gpu_node = {"gpus": GPUS, "has_gpus": True, "mpi_output": output}
    outcome = run(Nodes(**gpu_node), "nccl", owed={"n1": {"nccl"}})
    assert verdicts(outcome) == ["pass"] * 4 and "busbw 20 GB/s" in text(outcome)
    outcome = run(Nodes(**gpu_node, missing_tools={"torch": "install it"}), "nccl", owed={"n1": {"nccl"}})
    assert verdicts(outcome) == ["unknown", "pass", "pass", "pass"] and not outcome.pairs


@pytest.mark.parametrize(
    "answer",
    [
        Answer(Ended(1, "n1: Test CUDA failure common.cu:9 'uncorrectable ECC error encountered'", "")),
        Answer(Ended(None, "", "")),
        Answer(problem="no answer", lost=True),
    ],
    ids=["a GPU's error", "a hang", "a lost node"],
)
def test_a_node_that_stops_nccl_tests_before_their_first_line_is_not_taken_for_a_missing_tool(answer):
    nodes = Nodes(answers={"n1": answer}, gpus=GPUS, has_gpus=True, missing_tools={"torch": "install it"})
    assert verdicts(run(nodes, "nccl", NODES[:3], partners=NODES[1:3])) == ["unknown"]


def test_ranks_that_ran_alone_are_no_pass():
    alone = Answer(NodeRanks([RankCollectives({"all_reduce": Collective(1, 0, 900.0)}, 1)]))
    nodes = Nodes(answers=dict.fromkeys(NODES, alone))
    assert verdicts(run(nodes, "nccl", named=True)) == ["unknown"] * 4


@pytest.mark.parametrize(
    ("survey", "size"),
    [
        ({}, "1024M"),
        ({"has_rdma": False}, "128M"),
        ({"floors": resolve("a4-highgpu-8g", {}, "").floors}, "4096M"),
    ],
)
def test_nccl_tests_send_one_size_that_suits_the_network_a_few_times(survey, size):
    run(nodes := Nodes(gpus=GPUS, has_gpus=True, **survey), "nccl")
    assert " ".join(nodes.tasks[-1].command[1:9]) == f"-b {size} -e {size} -n 5 -w 1"


@pytest.mark.parametrize(("sockets", "status"), [(True, "warn"), (False, "unknown")])
def test_googles_nccl_floor_holds_only_with_its_plugin(sockets, status):
    survey = {"gpus": GPUS, "has_gpus": True, "has_rdma": False, "missing_tools": {"nccl-tests": "absent"}}
    nodes = Nodes(sockets=sockets, floors=resolve("a3-highgpu-8g", {}, "").floors, **survey)
    assert verdicts(run(nodes, "nccl")) == [status] * 4


def test_the_profiles_libraries_come_before_the_callers(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/callers")
    assert nccl_settings.environment({"LD_LIBRARY_PATH": "/plugin"})["LD_LIBRARY_PATH"] == "/plugin:/callers"


def test_a_pause_falls_between_iterations_and_counts_towards_the_time_limit(monkeypatch):
    monkeypatch.setattr(engine.time, "sleep", (pauses := []).append)
    request = Request((), iterations=3, tables={"scan": {"pause_seconds": 7}})
    engine.run(RunContext(Config(), None), request, ["n1"])
    assert pauses == [7, 7]
    without = engine.longest_seconds(Config(), request._replace(tables={}))
    assert engine.longest_seconds(Config(), request) >= without + 14
