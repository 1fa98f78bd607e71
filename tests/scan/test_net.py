"""`scan` on real Slurm, with real iperf3 between network namespaces."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import BIN, wait_until

pytestmark = pytest.mark.slurm
QUICK = "[scan]\nseconds = 1\n"


def limit(cluster, node, rate="200mbit"):
    shaping = f"tc qdisc add dev eth0 root tbf rate {rate} burst 256kb latency 50ms"
    cluster.control("node", node, *shaping.split())


def left_over(cluster):
    return cluster.run("squeue", "-h") + cluster.run("pgrep", "-af", "iperf3|node-task", check=False)


@pytest.mark.alone
def test_the_one_limited_node_of_eight_is_named_with_an_empty_config(make_cluster, scan):
    cluster = make_cluster(nodes=8, hardware=None)
    cluster.config.write_text("")
    assert scan(cluster, "--nodes=n[1-8]", "--checks=net")["by_status"] == {"pass": cluster.names}
    limit(cluster, "n3")
    results = scan(cluster, "--nodes=n[1-8]", "--checks=neper")
    assert results["by_status"]["fail"] == ["n3"] and len(results["by_status"]["pass"]) == 7
    throughput, latency = results["nodes"][2]["measurements"]
    assert throughput["value"] == pytest.approx(0.19, abs=0.03) and latency["name"] == "latency"
    assert not cluster.drained("n3") and not left_over(cluster)
    saved = {path.name for path in Path(results["results"]).rglob("*")}
    assert {"parameters.json", "results.json", "pairs-net.png", "net-n3-to-n4-eth0.txt"} <= saved


@pytest.mark.alone
def test_in_a_batch_job_drain_takes_the_failed_node_and_spares_a_persons_reason(make_cluster):
    cluster = make_cluster(nodes=5, hardware=None, config=QUICK)
    limit(cluster, "n3")
    limit(cluster, "n5")
    script = (Path(__file__).parents[2] / "etc/deep-check.sbatch").read_text()
    (cluster.folder / "job").write_text(script.replace("/usr/local/bin/gpucheck", str(BIN / "gpucheck")))
    job = cluster.run("sbatch", "--parsable", "-N5", "job", "--checks=net", "--drain")
    wait_until(lambda: cluster.job(job) == "RUNNING", "the job")
    cluster.drain("n5", "new cable on Monday")
    wait_until(lambda: cluster.job(job) == "FAILED", "the job's end")
    assert [node for node in cluster.names if cluster.drained(node)] == ["n3", "n5"]
    assert cluster.reason("n3").startswith("gpucheck: inspect eth0 throughput 0.")
    assert cluster.reason("n5") == "new cable on Monday"


@pytest.mark.alone
@pytest.mark.slow
def test_a_slow_uplink_is_reported_as_such(make_cluster, scan):
    cluster = make_cluster(nodes=6, hardware=None, config=QUICK)
    leaves = "".join(f"SwitchName=s{n} Nodes=n[{2 * n - 1}-{2 * n}]\n" for n in (1, 2, 3))
    (cluster.folder / "slurm/etc/topology.conf").write_text(f"{leaves}SwitchName=top Switches=s[1-3]\n")
    with open(cluster.folder / "slurm/etc/slurm.conf", "a") as conf:
        conf.write("TopologyPlugin=topology/tree\n")
    cluster.control("stop", "ctld")
    cluster.control("start", "ctld")
    wait_until(lambda: cluster.run("sinfo", "-h", "-o%T", check=False) == "idle", "the controller")
    commands = """ip link add br1 up type bridge; ip link add up0 type veth peer name up1
        ip link set up0 master br0 up; ip link set up1 master br1 up
        ip link set v-n5 master br1; ip link set v-n6 master br1
        tc qdisc add dev up1 root tbf rate 100mbit burst 256kb latency 50ms"""
    cluster.run("sh", "-ec", commands)
    results = scan(cluster, "--partition=gpu", "--checks=net", "--drain")
    assert results["by_status"] == {"pass": cluster.names} and not results["drained"]
    assert [(f["status"], f["device"]) for f in results["findings"]] == [("warn", "s3")]


def test_everything_below_the_floor_blames_nobody(make_cluster, scan):
    floor = '[profiles.all]\nhosts = "n[1-6]"\nfloors = { tcp_gbits = 9000 }\n'
    cluster = make_cluster(nodes=6, hardware=None, config=QUICK + floor)
    results = scan(cluster, "--nodes=n[1-6]", "--checks=net", "--drain")
    assert results["status"] == "fail" and results["by_status"] == {"unknown": cluster.names}
    assert "none is blamed" in results["text"] and not results["drained"]


@pytest.mark.slow
def test_a_node_that_dies_mid_test_costs_only_its_own_verdict(make_cluster):
    cluster = make_cluster(nodes=6, hardware=None, config="[scan]\nslow_percent = 95\n")
    command = (BIN / "gpucheck", "scan", "--json", "--nodes=n[1-6]", "--checks=net")
    running = cluster.start(*command, stdout=subprocess.PIPE)
    wait_until(lambda: cluster.run("pgrep", "-x", "iperf3", check=False), "the first round")
    slurmd = cluster.control("pid", "n2").stdout.strip()
    cluster.run("pkill", "-KILL", "--ns", slurmd, "--nslist", "uts", "-f", "slurm|node-task|iperf3")
    statuses = {report["node"]: report["status"] for report in json.loads(running.communicate()[0])["nodes"]}
    assert statuses == dict.fromkeys(cluster.names, "pass") | {"n2": "unknown"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_scan_leaves_no_job_and_no_server(make_cluster, number):
    cluster = make_cluster(nodes=2, hardware=None, config="[scan]\nseconds = 100\n")
    running = cluster.start(BIN / "gpucheck", "scan", "--nodes=n[1-2]", "--checks=net")
    wait_until(lambda: cluster.run("pgrep", "-x", "iperf3", check=False), "the first round")
    cluster.run("pkill", f"-{number}", "-f", "gpucheck scan")
    running.wait(30)
    wait_until(lambda: not left_over(cluster), "the job and its servers to go", 20)


def test_plans_refusals_and_busy_nodes(make_cluster, scan):
    cluster = make_cluster(nodes=6)
    plan = cluster.gpucheck("scan", "--nodes=n[1-6]", "--checks=gpu,neper,tinymax", "--dry-run").stdout
    assert "memory, compute, bandwidth, dcgm, net, train" in plan and "n1+n2 n3+n4 n5+n6" in plan
    assert "did you mean 'nccl'" in scan(cluster, "--nodes=n1", "--checks=ncl")["error"]
    assert "no node n9" in scan(cluster, "--nodes=n[1,9]")["error"]
    assert "give --nodes or --partition" in scan(cluster)["error"]
    job = cluster.submit("-wn2", script="sleep 100")
    wait_until(lambda: cluster.job(job) == "RUNNING", "the job")
    cluster.drain("n3", "mine")
    assert "n3 cannot run a job" in scan(cluster, "--nodes=n[1-4]")["error"]
    results = scan(cluster, "--nodes=n[1-4]", "--checks=fast", "--only-available")
    assert results["by_status"] == {"pass": ["n1", "n4"]} and list(results["skipped"]) == ["n2", "n3"]


def test_a_drain_that_is_held_back_is_shown_until_a_scan_passes(make_cluster, scan):
    cluster = make_cluster(nodes=2, hardware=None, hooks=False)
    script = f"test $SLURMD_NODENAME = n1 -o -e {cluster.folder}/mended || exit 2"
    cluster.configure(f'[deep.commands.disk-test]\ncommand = ["sh", "-c", "{script}"]\n')
    options = ("--nodes=n[1-2]", "--checks=disk-test", "--drain")
    assert cluster.gpucheck("silence", "disk-test", "--for=1h").returncode == 0
    printed = cluster.gpucheck("scan", *options).stdout
    assert "Held back from a drain, and still in service: n2 (a silence)." in printed
    assert not cluster.drained("n2") and "(silenced)" in cluster.run("scontrol", "show", "node", "n2")
    (cluster.folder / "mended").touch()
    assert scan(cluster, *options)["status"] == "pass"
    assert "(silenced)" not in cluster.run("scontrol", "show", "node", "n2")
