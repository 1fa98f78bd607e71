"""NCCL between Slurm nodes that share one real GPU. It proves the code path, and not a fabric's speed."""

import json

import pytest

from tests.support.cluster import BIN
from tests.support.transcript import shown

pytestmark = [pytest.mark.gpu, pytest.mark.alone, pytest.mark.slurm]


@pytest.fixture
def scan(make_cluster):
    def run(nodes, *options):
        config = "[scan]\nnccl_mib = 64\ntimeout_seconds = 40\n"
        cluster = make_cluster(nodes=nodes, hardware=None, hooks=False, MC_GPUS=1, config=config)
        done = shown(cluster, BIN / "gpucheck", "scan", f"--nodes=n[1-{nodes}]", "--results=out", *options)
        results = json.loads((cluster.folder / "out/results.json").read_text())
        return done.stdout, {node["node"]: node["status"] for node in results["nodes"]}

    return run


def test_two_ranks_pass(scan):
    text, statuses = scan(2, "--checks=nccl,straggler,train")
    assert statuses == {"n1": "pass", "n2": "pass"} and "2 ranks" in text and "Gloo" not in text


@pytest.mark.parametrize("check", ["nccl", "straggler"])
@pytest.mark.parametrize("fault", ["corrupt", "slow"])
def test_the_faulty_one_of_four_is_named(scan, check, fault):
    _, statuses = scan(4, f"--checks={check}", f"--inject={fault}:n3")
    assert [node for node, status in statuses.items() if status == "fail"] == ["n3"]


def test_training_notices_a_corrupted_step(scan):
    text, statuses = scan(1, "--checks=train", "--inject=corrupt:n1")
    assert statuses == {"n1": "fail"} and "GPU0 gave two results" in text
