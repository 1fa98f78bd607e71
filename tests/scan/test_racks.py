"""Scans of NVL72 racks. The nodes are made up, and the tool's output is simulated."""

import json

import pytest

from slurm_gpucheck.config.profiles import Floors
from slurm_gpucheck.deep import nccl_settings
from slurm_gpucheck.deep.checks.nccl.tasks import BecomeNcclTests
from slurm_gpucheck.deep.nccl_settings import MULTI_NODE_NVLINK
from tests.scan.test_engine import GPUS, Nodes, run
from tests.scan.test_outside_tools import stand_in
from tests.support import tool_output


class Racks(Nodes):
    """NCCL takes NVLink where it may and the nodes share a domain. `slow` has (way, node or rack's size)."""

    def __init__(self, sizes, slow=(), domains=None, **survey):
        self.rack_of = {}
        for rack, size in zip("abcdef", sizes, strict=False):
            self.rack_of |= {f"n{len(self.rack_of) + number}": rack for number in range(1, size + 1)}
        self.domains = {node: f"{rack}.1" for node, rack in self.rack_of.items()} | (domains or {})
        surveys = {node: {"domain": domain} for node, domain in self.domains.items()}
        super().__init__(surveys, gpus=GPUS, has_gpus=True, in_rack=True, **survey)
        self.slow, self.ran = slow, []

    def program(self, nodes, per_node, task, seconds):
        self.tasks.append(task)
        may = task.env[nodes[0]].get(MULTI_NODE_NVLINK) != "0"
        way = "nvlink" if may and len({self.domains[node] for node in nodes}) == 1 else "nics"
        self.ran.append((way, tuple(nodes)))
        subjects = (*nodes, f"all of {self.rack_of[nodes[0]]}") if len(nodes) > 2 else nodes
        speed = 900 if way == "nvlink" else 190
        if any((way, subject) in self.slow for subject in subjects):
            speed /= 3
        return tool_output.nccl_tests(sorted(list(nodes) * per_node), speed)

    def scan(self, checks="nccl", has_blocks=True):
        blocks = self.rack_of if has_blocks else {}
        return run(self, checks, list(self.rack_of), switches=blocks, racks=blocks)

    def racks_in(self, nodes):
        return {self.rack_of[node] for node in nodes}


def not_passed(outcome):
    return {report.node: report.reason for report in outcome.reports if report.status != "pass"}


def shared(outcome):
    return [(finding.status, finding.device) for finding in outcome.shared]


@pytest.mark.parametrize("has_blocks", [True, False])
def test_nvlink_is_tested_inside_each_rack_and_the_nics_across_racks(has_blocks):
    racks = Racks([6, 6, 6])
    outcome = racks.scan(has_blocks=has_blocks)
    assert not_passed(outcome) == {}
    assert [status for status, _ in shared(outcome)] == ["pass"] * 3
    pairs = {
        way: [nodes for used, nodes in racks.ran if used == way and len(nodes) == 2]
        for way in ("nvlink", "nics")
    }
    for way, racks_in_a_pair in (("nvlink", 1), ("nics", 2)):
        assert sorted(node for pair in pairs[way] for node in pair) == sorted(racks.rack_of)
        assert {len(racks.racks_in(pair)) for pair in pairs[way]} == {racks_in_a_pair}
    assert [(way, len(nodes)) for way, nodes in racks.ran if len(nodes) > 2] == [("nvlink", 6)] * 3


@pytest.mark.parametrize("sizes", [[6, 6, 6], [5, 4], [7], [4, 1], [9, 3]])
@pytest.mark.parametrize(("way", "words"), [("nvlink", "nvlink_busbw 300"), ("nics", " busbw 63")])
def test_a_slow_way_is_laid_on_its_node_alone(sizes, way, words):
    racks = Racks(sizes, slow=[(way, "n2")])
    outcome = racks.scan()
    assert list(not_passed(outcome)) == ["n2"] and words in not_passed(outcome)["n2"]
    assert {status for status, _ in shared(outcome)} == {"pass"}


def test_a_rack_with_a_slow_uplink_drains_none_of_its_nodes():
    racks = Racks([4, 4, 4, 4], slow=[("nics", f"n{number}") for number in range(1, 5)])
    outcome = racks.scan()
    assert not any(report.failures for report in outcome.reports)
    assert ("warn", "a") in shared(outcome)


def test_a_slow_whole_rack_fails_as_a_rack():
    outcome = Racks([4, 4], slow=[("nvlink", "all of b")]).scan()
    assert not_passed(outcome) == {}
    assert shared(outcome) == [("pass", "a"), ("fail", "b")]


@pytest.mark.parametrize(("size", "status", "mib"), [(18, "fail", "16384M"), (4, "pass", "1024M")])
def test_the_floor_is_for_a_whole_rack_and_its_message_size(size, status, mib):
    racks = Racks([size], floors=Floors({"nccl_rack_gbytes": 950}))
    assert shared(racks.scan()) == [(status, "a")]
    whole = [task for task in racks.tasks if isinstance(task, BecomeNcclTests) and len(task.gpus) == size]
    assert mib in whole[0].command


def test_a_stray_fails_for_its_clique_and_slows_no_partner():
    racks = Racks([4, 4], domains={"n3": "a.7"})
    assert not_passed(racks.scan()) == {
        "n3": "gpucheck: config the node is in clique 7, and rack a in clique 1 [clique]"
    }
    assert not any("n3" in nodes for _, nodes in racks.ran)


def test_a_site_that_has_switched_nvlink_off_keeps_that():
    racks = Racks([4], nccl_env={MULTI_NODE_NVLINK: "0"}, nccl_settings={MULTI_NODE_NVLINK: "0"})
    assert not_passed(racks.scan()) == {} and {way for way, _ in racks.ran} == {"nics"}


def test_the_callers_variable_cannot_turn_a_test_of_nics_into_one_of_nvlink(monkeypatch):
    monkeypatch.setenv(MULTI_NODE_NVLINK, "1")
    assert nccl_settings.environment({MULTI_NODE_NVLINK: "0"})[MULTI_NODE_NVLINK] == "0"


def test_rdma_pairs_cross_racks():
    racks = Racks([4, 4])
    outcome = racks.scan("rdma")
    assert not_passed(outcome) == {}
    assert [len(racks.racks_in(each.trial.pair)) for each in outcome.pairs] == [2] * 4


@pytest.mark.slurm
@pytest.mark.slow
def test_a_scan_of_simulated_trays_on_real_slurm(make_cluster):
    config = '[slurm]\nmpi = "none"\n[nodes.rack1]\nhosts = "n[1-3]"\n[nodes.rack2]\nhosts = "n[4-5]"\n'
    cluster = make_cluster(nodes=5, hardware="gb300", config=config, hooks=False)
    for name, clique in (("n3", 7), ("n4", 2), ("n5", 2)):
        cluster.machines[name].change(nvml={"*.clique": clique})
    env = cluster.programs(**stand_in("all_reduce_perf"))
    done = cluster.gpucheck("scan", "--nodes=n[1-5]", "--checks=nccl", "--drain", env=env | {"COLUMNS": "80"})
    print(done.stdout, done.stderr)
    assert "rack rack2 (n[4-5]) over NVLink: busbw 180" in " ".join(done.stdout.split())
    status = json.loads(cluster.gpucheck("status", "--json").stdout)
    assert [node["node"] for node in status["nodes"]] == ["n3"] and "[clique]" in cluster.reason("n3")
