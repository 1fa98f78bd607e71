"""No setting of a site strands a healthy node in silence: it returns, or `status` names cause and cure."""

import json
import re

import pytest

from tests.support.cluster import release_number, wait_until
from tests.support.site_limits import SiteLimit, apply_cure, each_limit
from tests.sweeper.conftest import SUITE

pytestmark = pytest.mark.slurm
DRAINED = "gpucheck: recheck a port is down [port-state]"
OWES_A_LINK_TEST = "gpucheck: recheck eth0 is slow [net]"
WITH_PARTNERS = (
    '[scan]\nseconds = 1\nslow_percent = 99\n[sweeper]\nchecks = ["fast", "net"]\nretry_seconds = 0.1\n'
)
ONE_NODE_LIMITS = [
    SiteLimit("partition", "warn", "MaxNodes=1", "MaxNodes=1"),
    SiteLimit("qos", "warn", "QOSMaxNode", sacctmgr=("modify qos normal set MaxTRESPerJob=node=1",)),
]


def status(cluster):
    return json.dumps(json.loads(cluster.gpucheck("status", "--json").stdout))


def sweep_until_returned(cluster, *nodes):
    def all_returned():
        cluster.sweep()
        return not any(map(cluster.drained, nodes))

    wait_until(all_returned, f"the return of {nodes}", 120)


def announced_tests(cluster, node):
    return [event.message for event in cluster.history().events(nodes=[node]) if event.kind == "testing"]


@each_limit()
def test_under_a_limit_nodes_return_or_status_gives_a_cure_that_works(site, limit):
    cluster = limit.cluster(site, hardware="t4", settings="retry_seconds = 0.1\n")
    cluster.drain("n[1-2]", DRAINED)
    if limit.doctor_says == "fail":
        cluster.sweep()
        problem = cluster.incident("n1").problem
        assert re.search(limit.cause, problem) and "a limit of this site" in status(cluster), problem
        assert cluster.reason("n1") == DRAINED
        cluster.configure(apply_cure(cluster, problem) + SUITE + "retry_seconds = 0.1\n")
    sweep_until_returned(cluster, "n1", "n2")


@pytest.mark.slow
@pytest.mark.parametrize("limit", ONE_NODE_LIMITS, ids=lambda limit: limit.name)
def test_partners_are_given_up_for_a_limit_unless_the_node_owes_a_test_of_its_links(site, limit):
    cluster = limit.cluster(site, hardware="cpu")
    cluster.configure(WITH_PARTNERS)
    cluster.drain("n1", DRAINED)
    assert ("n1", "resumed") in cluster.sweep()
    wait_until(lambda: cluster.run("sinfo", "-h", "--Format=StateComplete:") == "idle", "idle partners")
    cluster.drain("n2", OWES_A_LINK_TEST)
    cluster.sweep()
    assert cluster.drained("n2")
    assert limit.cause in status(cluster) and "To lift it" in status(cluster)


@pytest.mark.slow
def test_a_lone_node_is_joined_by_idle_ones_where_a_job_needs_several(site):
    cluster = site(nodes=2, hardware="t4")
    cluster.run("scontrol", "update", "partitionname=gpu", "MinNodes=2")
    cluster.drain("n1", DRAINED)
    assert ("n1", "resumed") in cluster.sweep()


TOPOLOGIES = {
    "tree": "SwitchName=s1 Nodes=n1\nSwitchName=s2 Nodes=n[2-4]",
    "block": "BlockName=b1 Nodes=n1\nBlockName=b2 Nodes=n[2-4]\nBlockSizes=1",
}
PARTITIONS_OWN_TOPOLOGY = """\
- topology: flat
  cluster_default: true
  flat: true
- topology: own
  cluster_default: false
  tree:
    switches:
      - switch: s1
        nodes: n1
      - switch: s2
        nodes: n[2-4]
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tree", "block", "the partition's own"])
def test_a_job_and_its_partners_stay_on_one_island(site, kind):
    if release_number() < {"tree": 22, "block": 24}.get(kind, 25):
        pytest.skip("needs a newer Slurm: make test-slurm-newest")
    if kind in TOPOLOGIES:
        conf = {"MC_EXTRA_CONF": f"TopologyPlugin=topology/{kind}", "MC_TOPOLOGY": TOPOLOGIES[kind]}
        cluster = site(nodes=4, hardware="cpu", **conf)
    else:
        cluster = site(nodes=4, hardware="cpu")
        (cluster.folder / "slurm/etc/topology.yaml").write_text(PARTITIONS_OWN_TOPOLOGY)
        cluster.slurm_conf_with("Default=YES", "Default=YES Topology=own")
    cluster.configure(WITH_PARTNERS)
    cluster.drain("n[1-2]", DRAINED)
    sweep_until_returned(cluster, "n1", "n2")
    assert (announced_tests(cluster, "n1"), announced_tests(cluster, "n2")) == (
        ["fast, net"],
        ["fast, net, with n[3-4]"],
    )

    cluster.drain("n1", OWES_A_LINK_TEST)
    cluster.sweep()
    assert cluster.drained("n1") and "topology" in status(cluster)


def reserve(cluster, name, *fields):
    cluster.run("scontrol", "create", "reservation", f"reservationname={name}", "users=mcuser", *fields)


def test_a_node_returns_inside_a_standing_reservation_whose_jobs_wait_for_the_pass(site):
    cluster = site(nodes=3, hardware="t4")
    reserve(cluster, "project", "nodes=n1", "starttime=now", "duration=infinite")
    reserve(cluster, "repair", "nodes=n2", "starttime=now", "duration=infinite", "flags=MAINT")
    reserve(cluster, "short-jobs", "nodes=n3", "starttime=now+1minutes", "duration=60", "flags=TIME_FLOAT")
    cluster.drain("n[1-3]", DRAINED)
    job = cluster.submit("--reservation=project", "-wn1")
    cluster.machines["n1"].change(nvml={"1.ecc_unc_volatile": 2})
    cluster.sweep()
    assert cluster.job(job) == "PENDING" and cluster.job(job, "RestartCnt") == "0"
    assert [cluster.drained(node) for node in cluster.names] == [True, True, False]
    assert "reservationname=repair flags-=MAINT" in status(cluster)

    cluster.machines["n1"].repair()
    assert cluster.gpucheck("release", "n1").returncode == 0
    sweep_until_returned(cluster, "n1")
    wait_until(lambda: cluster.job(job) == "COMPLETED", "the project's job")


@pytest.mark.slow
def test_a_test_fetches_the_whole_job_table_not_once(site):
    cluster = site("[watch]\nfailed_jobs = false\n", nodes=1, hardware="t4")  # that duty reads the table
    (cluster.folder / "epilog").write_text("#!/bin/sh\n/bin/sleep 5\n")
    cluster.drain("n1", DRAINED)
    assert cluster.gpucheck("sweep", "--once").returncode == 0 and not cluster.drained("n1")
    calls = dict(re.findall(r"(REQUEST_JOB_\w+) +\( *\d+\) count:(\d+)", cluster.run("sdiag")))
    assert "REQUEST_JOB_INFO" not in calls and int(calls["REQUEST_JOB_INFO_SINGLE"]) < 40, calls


@pytest.mark.slow
def test_a_node_that_power_saving_has_switched_off_is_woken_tested_and_returned(site):
    saving = "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=20\nSuspendTimeout=1"
    cluster = site(nodes=1, hardware="t4", MC_EXTRA_CONF=saving + "\nResumeTimeout=200")

    def state():
        return cluster.run("sinfo", "-h", "--Format=StateComplete:")

    cluster.drain("n1", DRAINED)
    wait_until(lambda: "powering_down" in state() or "powered_down" in state(), "the suspend", 120)
    cluster.control("stop", "n1")
    wait_until(lambda: "powered_down" in state(), "the node to be off")
    cluster.sweep()
    assert "power saving" in status(cluster)
    wait_until(lambda: "powering_up" in state(), "the wake-up")
    cluster.control("node", "n1", "slurmd", "-b", "-N", "n1")  # -b reports a new boot
    wait_until(lambda: "powering_up" not in state(), "the boot")
    assert cluster.drained("n1")
    sweep_until_returned(cluster, "n1")
    assert "passed" in [event.kind for event in cluster.history().events(nodes=["n1"])]


@pytest.mark.slow
@pytest.mark.parametrize("word", ["rma", "recheck"])
def test_an_invalid_registration_over_our_reason_keeps_the_incident(site, word):
    if release_number() < 23:
        pytest.skip("only from 23.02 does Slurm overwrite the reason: make test-slurm-newest")
    cluster = site(
        nodes=2, hardware="t4", MC_EXTRA_CONF="SlurmdParameters=l3cache_as_socket,config_overrides"
    )
    reason, gres = f"gpucheck: {word} GPU1 is lost [gpu-count]", cluster.folder / "slurm/etc/gres.conf"
    cluster.drain("n1", reason)
    cluster.gpucheck("pause", "--why=so that the incident is only noted")
    cluster.sweep()
    cluster.gpucheck("pause", "--lift")

    def restart_slurmd_with(text):
        gres.write_text(text)
        cluster.control("stop", "n1")
        cluster.control("start", "n1")

    both_gpus = gres.read_text()
    restart_slurmd_with(both_gpus.splitlines()[0] + "\n")
    wait_until(lambda: "count reported lower" in cluster.reason("n1"), "Slurm's own reason")
    cluster.sweep()
    incident = cluster.incident("n1")
    assert incident.is_open and "gpu-count" in incident.owed and cluster.drained("n1")

    restart_slurmd_with(both_gpus)
    wait_until(lambda: "invalid" not in cluster.run("sinfo", "-h", "--Format=StateComplete:"), "a valid one")
    if word == "rma":
        cluster.sweep()
        assert cluster.reason("n1") == reason
    else:
        sweep_until_returned(cluster, "n1")
        assert announced_tests(cluster, "n1")
