"""The rack as a unit, on real Slurm with simulated trays.

Block topology needs Slurm 23.11 or later. The same stories run on any release with racks from the config.
"""

import json
import subprocess

import pytest

from slurm_gpucheck.history.model import Kind
from tests.support.cluster import BIN, release_number, wait_until
from tests.support.trays import far_end_xid
from tests.sweeper.helpers import drained_nodes

RACKS = {"rack1": ["n1", "n2", "n3", "n4"], "rack2": ["n5", "n6", "n7"]}
BLOCKS = {
    "MC_EXTRA_CONF": "TopologyPlugin=topology/block",
    "MC_TOPOLOGY": "BlockName=rack1 Nodes=n[1-4]\nBlockName=rack2 Nodes=n[5-7]\nBlockSizes=3",
}
IN_THE_CONFIG = '[nodes.rack1]\nhosts = "n[1-4]"\n[nodes.rack2]\nhosts = "n[5-7]"\n'


@pytest.fixture(params=["blocks", "config"])
def racks(site, request, tmp_path):
    """Two racks of GB200 trays and a running sweeper. `messages` gives what it has sent."""
    has_blocks = request.param == "blocks"
    if has_blocks and release_number() < 24:
        pytest.skip("needs a newer Slurm: make test-slurm-newest")
    sent = tmp_path / "messages"
    sent.touch()
    settings = f"""watch_seconds = 2
repeat_limit = 1
[notify]
command = ["sh", "-c", "cat >>{sent}; echo >>{sent}"]
command_input = "json"
group_seconds = 0
{"" if has_blocks else IN_THE_CONFIG}"""
    cluster = site(settings, nodes=7, hardware="gb200", **(BLOCKS if has_blocks else {}))
    for number, names in enumerate(RACKS.values(), 1):
        for name in names:
            cluster.machines[name].set_up({"*.cluster_uuid": f"{number:032}", "*.chassis": f"CH{number}"})
            cluster.health_check(name)
    cluster.messages = lambda: [
        event for line in sent.read_text().splitlines() if line for event in json.loads(line)["events"]
    ]
    cluster.status = lambda: json.loads(cluster.gpucheck("status", "--json").stdout)
    with open(cluster.folder / "sweeper.log", "w") as log:
        sweeper = cluster.start(BIN / "gpucheck", "sweep", stderr=log, stdout=subprocess.DEVNULL)
    yield cluster
    cluster.signal_sweeper("TERM")
    sweeper.wait(60)
    print((cluster.folder / "sweeper.log").read_text())


def happened(cluster, kind, *nodes):
    return cluster.history().events(nodes=nodes, kinds=[kind])


@pytest.mark.slurm
@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_stray_clique_drains_that_node_alone(racks):
    wait_until(lambda: all(rack["domain"] for rack in racks.status()["racks"]), "the first survey")
    assert [rack["whole"] for rack in racks.status()["racks"]] == [True, True]

    for name in RACKS["rack2"]:  # a whole rack with a new clique is no fault
        racks.machines[name].set_up({"*.clique": 32766})
    racks.machines["n3"].change(nvml={"*.clique": 7})
    racks.health_check("n5")
    racks.health_check("n3")
    wait_until(lambda: happened(racks, Kind.FAILED, "n3"), "the stray's test", 180)
    reason = "gpucheck: config the node is in clique 7, and rack rack1 in clique 2 [clique]"
    wait_until(lambda: racks.reason("n3") == reason, "its verdict")
    wait_until(lambda: racks.status()["racks"][1]["domain"].endswith(".32766"), "the other rack's survey")
    assert drained_nodes(racks) == ["n3"]
    assert "Racks: 1 of 2 whole" in racks.gpucheck("status").stdout

    racks.machines["n3"].repair()
    wait_until(
        lambda: happened(racks, Kind.HELD, "n3"), "a pass, which the repeat limit of 1 then holds", 180
    )
    assert "passes, but" in happened(racks, Kind.HELD, "n3")[0].message
    assert {event.node for event in happened(racks, Kind.DRAINED)} == {"n3"}


@pytest.mark.slurm
@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("logs_xids", [True, False])
def test_a_switch_tray_is_one_incident_and_one_alarm_and_the_rack_returns(racks, logs_xids):
    for name in RACKS["rack1"]:
        machine = racks.machines[name]
        machine.change(nvml={"*.nvlink1[45]": 0})
        if logs_xids:
            machine.log(
                *(far_end_xid(gpu, link) for gpu in ("0000:29:00", "0000:3f:00") for link in (14, 15))
            )
        racks.health_check(name)
    wait_until(lambda: {e.node for e in happened(racks, Kind.FAILED)} == set(RACKS["rack1"]), "tests", 180)
    wait_until(lambda: drained_nodes(racks) == RACKS["rack1"], "the verdicts")

    suspect = "the switch tray behind NVLink 14 and 15 in rack rack1 (chassis CH1)"
    [alarm] = racks.messages()
    assert (alarm["kind"], alarm["severity"]) == ("rack-fault", "critical") and suspect in alarm["text"]
    status = racks.status()
    assert not status["storms"]
    assert [(each["rack"], each["nodes"]) for each in status["rack_incidents"]] == [("rack1", RACKS["rack1"])]
    assert [(rack["whole"], rack["in_service"]) for rack in status["racks"]] == [(False, 0), (True, 3)]
    print(racks.gpucheck("status", env={"COLUMNS": "80"}).stdout)
    assert racks.gpucheck("report", "--output", racks.folder / "report.html").returncode == 0
    assert suspect in (racks.folder / "report.html").read_text()

    for name in RACKS["rack1"]:  # the switch is repaired, and the GPUs are reset
        racks.machines[name].repair()
    wait_until(lambda: happened(racks, Kind.RACK_OVER), "the rack's return", 240)
    assert not drained_nodes(racks)
    assert [event.action for event in happened(racks, Kind.RESUMED)] == [None] * 4, "no tray's offence"
    assert len(happened(racks, Kind.RACK_FAULT)) == len(racks.messages()) == 1
    assert json.loads(racks.gpucheck("stats", "--json").stdout)["incidents"] == 1
    assert not racks.status()["rack_incidents"]
