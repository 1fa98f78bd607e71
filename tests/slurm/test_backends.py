"""One contract for both back ends, on real Slurm. The pyslurm half runs where pyslurm is installed."""

import importlib.util
import json
import sys

import pytest

pytestmark = pytest.mark.slurm
CALL = """
import json, sys
from slurm_gpucheck.config.general import SlurmSettings
from slurm_gpucheck.model.errors import SlurmError
from slurm_gpucheck.slurm import commands, library, runner
kind, method, arguments = json.loads(sys.argv[1])
slurm = {"commands": commands.CommandSlurm, "pyslurm": library.LibrarySlurm}[kind]
try:
    result = getattr(slurm(runner.Runner(SlurmSettings({"timeout_seconds": 3}))), method)(*arguments)
    rows = sorted(result or (), key=lambda row: row.name)  # the back ends promise no order
    print(json.dumps([row._asdict() for row in rows], default=sorted))
except SlurmError as error:
    print(json.dumps(str(error)))
"""


@pytest.fixture(params=["commands", "pyslurm"])
def cluster(request, make_cluster):
    if request.param == "pyslurm" and not importlib.util.find_spec("pyslurm"):
        pytest.skip("pyslurm is not installed")
    cluster = make_cluster(nodes=3, hooks=False, MC_EXTRA_CONF="PartitionName=off Nodes=n1 State=DOWN")
    cluster.call = lambda method, *arguments: json.loads(
        cluster.run(sys.executable, "-c", CALL, json.dumps([request.param, method, arguments]))
    )
    return cluster


def test_nodes_are_read_once_each_with_the_partitions_that_are_up(cluster):
    assert [node["name"] for node in cluster.call("nodes")] == ["n1", "n2", "n3"]
    (node,) = cluster.call("nodes", ["n1", "n99"])
    assert (node["states"], node["partitions"], node["gres"], node["reason"]) == (
        ["idle"],
        ["gpu"],
        "gpu:2",
        "",
    )


def test_nodes_that_differ_in_one_field_alone_are_told_apart(cluster):
    for change in ("comment=x", "state=drain reason=a", "state=down reason=a", "state=down reason=b"):
        for name in ("n2", "n3"):
            cluster.run("scontrol", "update", f"nodename={name}", *change.split())
            assert cluster.call("nodes") == cluster.call("nodes", cluster.names)


def test_any_text_survives_as_a_reason_or_a_comment(cluster):
    text = "gpucheck: a|b State=IDLE 100% <é> 'q'\nsecond line"
    assert cluster.call("drain", ["n1", "n2"], text) == cluster.call("set_comment", "n1", text) == []
    first, second, third = cluster.call("nodes")
    assert first["reason"] == second["reason"] == first["comment"] == text
    assert (first["states"], first["reason_user"][:4], third["states"]) == (
        ["drain", "idle"],
        "root",
        ["idle"],
    )
    assert first["reason_time"] > 1e9
    cluster.call("set_comment", "n1", "")
    assert cluster.call("nodes", ["n1"])[0]["comment"] == ""
    cluster.call("drain", ["n3"], "x", '{"a": "b c"}')
    assert cluster.call("nodes", ["n3"])[0]["extra"] == '{"a": "b c"}'
    cluster.call("set_extra", ["n3"], "")
    assert cluster.call("nodes", ["n3"])[0]["extra"] == ""


def test_undrain_leaves_down_in_place_and_revive_does_not(cluster):
    cluster.drain("n[1-2]", "x")
    cluster.run("scontrol", "update", "nodename=n2", "state=down", "reason=x")
    cluster.call("undrain", ["n1", "n2"])
    assert [{"drain", "down"} & set(node["states"]) for node in cluster.call("nodes")] == [
        set(),
        {"down"},
        set(),
    ]
    cluster.call("revive", ["n2"])
    assert "down" not in cluster.call("nodes", ["n2"])[0]["states"]


def test_a_reservation_is_made_listed_and_deleted(cluster):
    cluster.call("reserve", "gpucheck-x", ["n1", "n2"])
    assert [(r["name"], r["nodes"], r["active"]) for r in cluster.call("reservations")] == [
        ("gpucheck-x", "n[1-2]", True)
    ]
    cluster.call("delete_reservation", "gpucheck-x")
    assert cluster.call("reservations") == []


def test_errors_and_a_dead_controller_are_errors_in_time(cluster):
    assert "failed" in cluster.call("drain", ["n99"], "x")
    cluster.control("stop", "ctld")
    assert "no answer in 3 s" in cluster.call("nodes")


def test_a_pyslurm_that_exits_on_import_is_passed_over(make_cluster):
    cluster = make_cluster(nodes=1)
    (cluster.folder / "pyslurm.py").write_text("raise SystemExit('fatal: bad slurm.conf')")
    done = cluster.gpucheck("sweep", "--once", env={"PYTHONPATH": str(cluster.folder)})
    assert done.returncode == 0 and "through its commands, as pyslurm failed: fatal" in done.stderr


def test_a_pyslurm_that_fails_on_one_odd_node_leaves_the_reading_to_the_commands(make_cluster):
    cluster = make_cluster(nodes=1, hooks=False)
    (cluster.folder / "pyslurm.py").write_text(
        "__version__ = '22.5.3'\n"
        "class Partitions:\n    load = dict\n"
        "class Nodes:\n    def load():\n        return int('3T')\n"
    )
    code = """
        from slurm_gpucheck.slurm.library import LibrarySlurm
        print(backends.choose(config.load(), None, lambda message: None).name)
        print([node.name for node in LibrarySlurm(slurm.runner).nodes()])
    """
    assert cluster.python(code, env={"PYTHONPATH": str(cluster.folder)}) == "Slurm's commands\n['n1']"
