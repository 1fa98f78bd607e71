"""Nodes whose hooks are blind or silent are never counted as checked."""

import json

import pytest

from slurm_gpucheck.remote.task import Answer
from slurm_gpucheck.slurm.model import Node
from slurm_gpucheck.sweeper.duties.roll_call import silence_of
from tests.support.cluster import BIN, wait_until


def unchecked(cluster):
    status = json.loads(cluster.gpucheck("status", "--json").stdout)
    assert (status["status"] == "unknown") == bool(status["unchecked"])
    return {each["node"]: each["kind"] for each in status["unchecked"]}


@pytest.mark.slurm
def test_status_and_doctor_name_a_blind_and_a_silent_node_until_each_is_mended(make_cluster):
    cluster = make_cluster(nodes=3, MC_HEALTHCHECK="/bin/true", config="[sweeper]\nroll_call_hours = 0.001\n")
    good = cluster.config.read_text()
    cluster.config.write_text("mdoe = 1\n")
    cluster.health_check("n1")
    cluster.config.write_text(good)
    cluster.health_check("n2")
    assert unchecked(cluster) == {"n1": "blind"}, "this needs no sweeper"

    with open(cluster.folder / "log", "w") as log:
        cluster.start(BIN / "gpucheck", "sweep", stderr=log)
    wait_until(lambda: unchecked(cluster) == {"n1": "blind", "n3": "silent"}, "the roll call")
    said = cluster.gpucheck("doctor", "--no-job").stdout
    assert "mdoe" in said and "no hook has ever run" in said and "acting on" in said
    for node in ("n1", "n3"):
        cluster.health_check(node)
    wait_until(lambda: not unchecked(cluster), "the next roll call")


@pytest.mark.parametrize(
    ("state", "answer", "interval", "is_silent"),
    [
        ("idle", Answer(400.0), 300, False),
        ("idle", Answer(4000.0), 300, True),
        ("allocated", Answer(4000.0), 300, False),
        ("idle", Answer(4000.0), 0, False),
        ("idle", Answer(None), 0, False),
        ("allocated", Answer(None), 0, True),
        ("idle", Answer(problem="no answer: No such file or directory", lost=True), 300, True),
    ],
)
def test_a_node_is_silent_only_if_a_hook_was_due(state, answer, interval, is_silent):
    assert bool(silence_of(Node("n1", frozenset({state})), answer, interval)) == is_silent
