"""`nccl`, `straggler` and `train` on real Slurm, over Gloo on CPUs."""

from pathlib import Path

import pytest

from slurm_gpucheck.deep.checks.straggler import delays
from slurm_gpucheck.deep.checks.train import judge as train
from slurm_gpucheck.model.results import Status

CHECKS = ("nccl", "straggler", "train")


@pytest.mark.slurm
@pytest.mark.alone
@pytest.mark.slow
def test_each_check_finds_the_slowed_node_and_the_corrupted_rank_and_clears_the_rest(make_cluster, scan):
    cluster = make_cluster(nodes=8, hardware=None)
    options = ("--nodes=n[1-8]", f"--checks={','.join(CHECKS)}", "--inject=slow:n2", "--inject=corrupt:n7")
    results = scan(cluster, *options, timeout=280)
    for check in CHECKS:
        found = [(r["node"], f) for r in results["nodes"] for f in r["findings"] if f["check"] == check]
        assert {node for node, f in found if f["status"] == "fail"} == {"n2", "n7"}, results["text"]
        assert {node for node, f in found if f["status"] == "pass"} >= {"n1", "n3", "n4", "n5", "n6", "n8"}
        assert all("over Gloo on CPUs" in f["message"] for _, f in found if f["status"] == "pass")
    assert {total["name"] for total in results["totals"]} >= {"busbw", "busbw_alltoall", "total_tokens"}
    assert (Path(results["results"]) / "straggler.png").exists()


@pytest.mark.slurm
def test_a_gpu_node_never_passes_on_its_cpus(make_cluster, scan):
    results = scan(make_cluster(nodes=1), "--nodes=n1", "--checks=train")
    assert results["status"] == "unknown" and "cannot use CUDA" in results["text"]


def ring(count, work=(), hops=()):
    """Every stage works 1 ms and every hop takes 2, but for those given."""
    names = [f"n{place}" for place in range(count)]

    def rank(place):
        senders = {(place - 1) % count, (place + 1) % count}
        times = {sender: [dict(hops).get((sender, place), 2)] * 10 for sender in senders}
        return delays.Stage(dict(work).get(place, [1] * 10), [40] * 10, times)

    return {name: [rank(place)] for place, name in enumerate(names)}


@pytest.mark.parametrize(
    ("ranks", "sources", "paths"),
    [
        (ring(6), [], []),
        (ring(6, work={2: [1] * 7 + [40] * 3}), ["n2"], []),
        (ring(6, work={2: [1] * 9 + [40]}), [], []),
        (ring(6, hops={(0, 1): 40, (0, 5): 40}), ["n0"], []),
        (ring(3, hops=dict.fromkeys([(0, 1), (0, 2), (1, 0), (2, 0)], 40)), ["n0"], []),
        (ring(8, hops=dict.fromkeys([(1, 0), (1, 2), (3, 2), (3, 4)], 40)), ["n1", "n3"], []),
        (ring(6, hops={(0, 1): 40}), [], [("n0", "n1")]),
    ],
)
def test_those_who_wait_are_not_the_source(ranks, sources, paths):
    found = delays.find(ranks, 8)
    assert sorted(node for node, _ in found.sources) == sources and list(found.paths) == paths


def trained(losses=(4, 3, 1, 1, 1), replica="r", digests="aa", kind="H100"):
    return train.Training(losses, 1.0, 256, list(digests), replica, kind)


def test_a_run_must_learn_and_keep_its_replicas_equal():
    assert train.flaw([trained(), trained()]) is None
    assert "should have halved" in train.flaw([trained([4, 4, 4, 4])]).text
    assert "not finite" in train.flaw([trained([4, None, 1, 1])]).text
    assert "replicas" in train.flaw([trained(), trained(replica="other")]).text


def test_a_step_is_compared_only_between_like_gpus():
    results = {
        "n1": [trained(), trained(digests="bb")],
        "n2": [trained()],
        "n3": [trained(digests="cc", kind="A100")],
    }
    assert [found[:3] for found in train.disagreements(results)] == [("n1", 1, Status.FAIL)]
