"""Crashes, outages, admins and storms, on real Slurm."""

import os
import random
import shutil
import socket
import time

import pytest

from slurm_gpucheck.history.model import Kind
from tests.support.cluster import wait_until
from tests.sweeper.helpers import OURS, PORTS, drained_nodes, set_port, slow_check

pytestmark = pytest.mark.slurm


@pytest.mark.timeout(1800)
@pytest.mark.slow
def test_sigkill_at_any_moment_lets_no_job_on_an_unproven_node_and_leaks_nothing(site):
    """No hooks, so that only the fence stands between the waiting jobs and the nodes."""
    cluster, moments = (
        site("repeat_limit = 0\nretry_seconds = 0.1\nmax_retry_seconds = 1\n", hooks=False),
        random.Random(5),
    )
    cluster.machines["n2"].change(nvml={"0.remap_pending": 1})
    cluster.drain("n2", OURS)
    trespasser, caught = cluster.submit("-wn2"), 0
    (cluster.folder / "starts").mkdir(0o777)
    os.chmod(cluster.folder / "starts", 0o777)
    for run in range(runs := int(os.environ.get("GPUCHECK_KILLS", 4))):
        cluster.drain("n1", OURS)
        began = time.time()
        job = cluster.submit("-wn1", script=f"date +%s.%N > {cluster.folder}/starts/{run}")
        daemon = cluster.daemon()
        wait_until(lambda: cluster.history().events(kinds=[Kind.TESTING], since=began), "a test")  # noqa: B023
        time.sleep(moments.uniform(0, 2.5))
        cluster.signal_sweeper("KILL")
        daemon.wait()
        caught += bool(cluster.leaks())
        time.sleep(1.2)  # a cycle of the scheduler, with nobody watching
        cluster.sweep()
        wait_until(lambda: cluster.job(job) == "COMPLETED", "the user's job")  # noqa: B023
        resumed = cluster.history().events(nodes=["n1"], kinds=[Kind.PASSED, Kind.RESUMED], since=began)
        assert resumed[-1].kind is Kind.RESUMED and resumed[-2].kind is Kind.PASSED
        assert float((cluster.folder / f"starts/{run}").read_text()) > resumed[-2].time
        assert cluster.job(trespasser) == "PENDING" and cluster.reason("n2").startswith("gpucheck: re")
    print(f"{runs} kills, {caught} of them with a fence or a job in place")
    assert caught


def test_admins_who_act_mid_test_are_respected(site):
    cluster = site(nodes=3)
    flag = slow_check(cluster)
    cluster.machines["n2"].change(nvml={"0.remap_pending": 1})
    cluster.drain("n[1-3]", OURS)
    job = cluster.submit("-wn2")
    cluster.daemon()
    wait_until(flag.with_suffix(".n3").exists, "the test")
    assert "already running" in cluster.gpucheck("sweep", "--once").stderr
    cluster.drain("n1", "mine now")
    cluster.run("scontrol", "update", "nodename=n2", "state=resume")
    cluster.gpucheck("hold", "n3")
    flag.unlink()
    wait_until(lambda: cluster.history().events(kinds=[Kind.TAKEN]) and not cluster.leaks(), "the test's end")
    assert cluster.reason("n1") == "mine now" and cluster.reason("n3").startswith("gpucheck: held by")
    assert cluster.reason("n2").startswith("gpucheck: reset GPU0") and cluster.job(job) == "PENDING"


def test_it_rides_out_a_stopped_controller(site):
    cluster = site("[slurm]\ntimeout_seconds = 2\n")
    flag = slow_check(cluster)
    cluster.drain("n1", OURS)
    daemon = cluster.daemon()
    wait_until(flag.with_suffix(".n1").exists, "the test")
    cluster.control("stop", "ctld")
    flag.unlink()
    wait_until(lambda: "test failed" in (cluster.folder / "sweeper.log").read_text(), "the error")
    cluster.control("start", "ctld")
    # On Slurm 26.05 it takes a minute to take down what the first test left.
    wait_until(lambda: not cluster.drained("n1") and not cluster.leaks(), "the resume", 150)
    assert daemon.poll() is None


@pytest.mark.slow
def test_a_node_that_dies_mid_test_stays_out_and_returns_once_it_is_back(site):
    cluster = site("retry_seconds = 1\n", MC_EXTRA_CONF="SlurmdTimeout=10")
    flag = slow_check(cluster)
    cluster.drain("n[1-2]", OURS)
    cluster.daemon()
    wait_until(flag.with_suffix(".n2").exists, "the test")
    slurmd = cluster.control("pid", "n2").stdout.strip()
    cluster.run("pkill", "-KILL", "--ns", slurmd, "--nslist", "uts", "-f", "slurm|node-task")
    flag.unlink()
    wait_until(
        lambda: cluster.history().events(nodes=["n1"], kinds=[Kind.RESUMED]) and not cluster.leaks(), "n1", 90
    )
    wait_until(lambda: "DOWN" in cluster.run("scontrol", "show", "node", "n2"), "Slurm to notice")
    assert cluster.drained("n2") and cluster.reason("n2").startswith("gpucheck: ")
    cluster.control("start", "n2")
    wait_until(lambda: cluster.history().events(nodes=["n2"], kinds=[Kind.RESUMED]), "n2")


def test_a_down_partition_and_someone_elses_reservation_are_waited_for(site):
    cluster = site()
    cluster.drain("n[1-2]", OURS)
    cluster.run("scontrol", "update", "partitionname=gpu", "state=down")
    assert {kind for _, kind in cluster.sweep()} == {"drained"}
    cluster.run("scontrol", "update", "partitionname=gpu", "state=up")
    theirs = "reservationname=work starttime=now duration=60 users=mcuser nodes=n2 flags=maint"
    cluster.run("scontrol", "create", "reservation", *theirs.split())
    assert {node for node, _ in cluster.sweep()} == {"n1"}
    assert "reservation work" in cluster.incident("n2").next_step


def test_a_failing_site_prolog_leaves_the_node_drained_nodes_us(site):
    cluster = site(hooks=False, MC_PROLOG="/bin/false")
    cluster.drain("n1", OURS)
    assert ("n1", "inconclusive") in cluster.sweep() and cluster.reason("n1") == OURS


def test_it_tells_systemd_reloads_and_stops_cleanly(site):
    cluster = site()
    flag = slow_check(cluster)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(path := str(cluster.folder / "notify"))
        systemd.settimeout(30)
        cluster.env["NOTIFY_SOCKET"] = path
        daemon = cluster.daemon()
        assert systemd.recv(100) == b"READY=1" and systemd.recv(100).startswith(b"WATCHDOG=1")
    good, log = cluster.config.read_text(), cluster.folder / "sweeper.log"
    for text, words in (("mdoe = 1", "the old config stays in use"), (good, "reloaded")):
        cluster.config.write_text(text)
        cluster.signal_sweeper("HUP")
        wait_until(lambda: words in log.read_text(), "the reload")  # noqa: B023
    cluster.drain("n1", OURS)
    wait_until(flag.with_suffix(".n1").exists, "the test")
    cluster.signal_sweeper("TERM")
    assert daemon.wait(40) == 0 and not cluster.leaks() and cluster.reason("n1") == OURS


@pytest.mark.slow
def test_a_storm_on_32_nodes_drains_no_more_than_the_cap_and_ends_by_itself(site):
    cluster = site(f'[notify]\ngroup_seconds = 2\ncommand = ["sh", "-c", "cat >> told"]\n{PORTS}', nodes=32)
    set_port(cluster, "down")
    cluster.daemon()
    for node in cluster.names:
        cluster.health_check(node)
        assert len(drained_nodes(cluster)) <= 4
    job = cluster.submit("-N2")
    wait_until(lambda: cluster.job(job) == "COMPLETED", "a job")
    cluster.machines["n32"].change(nvml={"0.remap_failed": 1})
    assert "drained: gpucheck: rma" in cluster.health_check("n32")
    wait_until(lambda: len(drained_nodes(cluster)) == 5 and not cluster.leaks(), "the first tests")
    set_port(cluster, "up")
    wait_until(
        lambda: len(cluster.history().events(kinds=[Kind.RESUMED])) == 4, "the storm's nodes to return"
    )
    assert drained_nodes(cluster) == ["n32"] and len(cluster.history().events(kinds=[Kind.STORM])) == 1
    assert (cluster.folder / "told").read_text().count("Storm, hooks") == 1


def test_nodes_that_racing_hooks_drained_past_the_cap_are_returned(site):
    cluster = site(PORTS, nodes=6)
    set_port(cluster, "down")
    cluster.health_check("n1")
    cluster.drain("n[2-6]", cluster.reason("n1"))
    cluster.machines["n6"].change(nvml={"0.remap_failed": 1})
    cluster.sweep()
    assert drained_nodes(cluster) == ["n1", "n2", "n3", "n6"]


@pytest.mark.slow
def test_a_comment_that_its_node_has_forgotten_keeps_no_storm_open(site):
    cluster = site(f"[breaker]\nwindow_seconds = 8\n{PORTS}", nodes=5)
    set_port(cluster, "down")
    cluster.health_check("n1")
    cluster.drain("n[1-3]", cluster.reason("n1"))
    assert "breaker: would drain" in cluster.health_check("n4")
    time.sleep(9)
    cluster.sweep()
    assert "breaker: would drain" in cluster.health_check("n5"), "n4 still shows the fault"
    for node in ("n4", "n5"):
        cluster.machines[node].node.nic(0, "InfiniBand", "400 Gb/sec (4X NDR)", up=True)
        cluster.machines[node].write()
        shutil.rmtree(cluster.machines[node].state_dir)
    cluster.sweep()
    set_port(cluster, "down")
    assert "drained:" in cluster.health_check("n5")


def test_slurms_words_from_a_person_in_mid_test_are_the_persons(site):
    cluster = site(nodes=3)
    flag = slow_check(cluster)
    cluster.drain("n[1-3]", OURS)
    cluster.daemon()
    wait_until(flag.with_suffix(".n3").exists, "the test")
    cluster.drain("n1", "Kill task failed")
    cluster.drain("n2", "Not responding")
    flag.unlink()
    wait_until(lambda: cluster.history().events(kinds=[Kind.RESUMED]) and not cluster.leaks(), "its end")
    cluster.signal_sweeper("TERM")
    wait_until(lambda: cluster.gpucheck("sweep", "--once").returncode == 0, "another pass")
    assert [cluster.reason(node) for node in ("n1", "n2")] == ["Kill task failed", "Not responding"]


def test_a_full_disk_strands_no_node(site):
    cluster = site()
    cluster.run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", cluster.state_dir)
    flag = slow_check(cluster)
    cluster.drain("n1", OURS)
    cluster.daemon()
    wait_until(flag.with_suffix(".n1").exists, "the test")
    cluster.run("sh", "-c", f"cat /dev/zero > {cluster.state_dir}/filler", check=False)
    flag.unlink()
    wait_until(lambda: not cluster.drained("n1") and not cluster.leaks(), "the resume")
    assert "cannot be written" in (cluster.folder / "sweeper.log").read_text()
    cluster.run("rm", f"{cluster.state_dir}/filler")
    wait_until(lambda: "resumed" in cluster.gpucheck("history", "n1").stdout, "the late record")
