"""The watch and the tests of suspect nodes, on real Slurm. The nodes' GPUs are simulated."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.cluster import BIN, wait_until
from tests.support.planted import PlantedJob

pytestmark = pytest.mark.slurm
SWEEPER = '[gate]\nconfirm_interval_seconds = 0\n[sweeper]\nchecks = ["fast"]\ninterval_seconds = 0.3\n'
WATCH = "[watch]\nenabled = true\nquiet_minutes = 0.04\n"
ECC_ERROR = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


@contextmanager
def sweeping(cluster, settings):
    notify = f'[notify]\ncommand = ["tee", "-a", "{cluster.folder}/messages"]\ngroup_seconds = 0.1\n'
    cluster.configure(f"{SWEEPER}{notify}{settings}")
    (cluster.folder / "messages").touch()
    with open(cluster.folder / "sweeper.log", "a") as log:
        daemon = cluster.start(BIN / "gpucheck", "sweep", stderr=log, stdout=subprocess.DEVNULL)
        try:
            yield
        finally:
            cluster.signal_sweeper("TERM")
            daemon.wait(60)
            print((cluster.folder / "sweeper.log").read_text())


def events(cluster, kind):
    found = json.loads(cluster.gpucheck("history", "--json").stdout).get("events", [])
    return [(event["node"], event["job"]) for event in found if event["kind"] == kind]


def reserved(cluster):
    return [
        word for word in cluster.run("scontrol", "-o", "show", "res").split() if "gpucheck-suspect" in word
    ]


def with_plugin(cluster):
    plugin = cluster.folder / "spank_gpucheck.so"
    source = Path(__file__).parents[3] / "hooks/spank_gpucheck.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", plugin, source], check=True)
    (cluster.folder / "slurm/etc/plugstack.conf").write_text(f"required {plugin}\n")
    return cluster


def test_hung_jobs_are_reported_once_and_only_one_that_asked_is_requeued(users_cluster):
    cluster = with_plugin(users_cluster(MC_EXTRA_CONF="SlurmdTimeout=0"))
    asks = ["--gpucheck=requeue-on-hang"]
    asked, saving = (PlantedJob(cluster, ranks_a_node=1, options=asks) for _ in range(2))
    unasked = PlantedJob(cluster, ranks_a_node=1)
    late = cluster.submit("--nodes=2", *asks, script="sleep 600")
    for job, fault in ((asked, "sleep"), (unasked, "sleep"), (saving, "checkpoint")):
        job.wait_for_progress()
        job.plant(fault, 1)
    asked.plant("none", 1)  # for its second run

    with sweeping(cluster, WATCH):
        wait_until(lambda: cluster.job(asked.id, "RestartCnt") == "1", "the requeue", 120)
        wait_until(lambda: len(events(cluster, "job-hung")) == 2, "both reports")
    assert sorted(events(cluster, "job-hung")) == [("", asked.id), ("", unasked.id)]
    assert events(cluster, "job-requeued") == [("", asked.id)]
    for job_id in (unasked.id, saving.id, late):
        assert (cluster.job(job_id), cluster.job(job_id, "RestartCnt")) == ("RUNNING", "0")
    assert "wait for rank 1" in cluster.job(unasked.id, "admin_comment")
    assert f"Hung: job {unasked.id} of mcuser" in (cluster.folder / "messages").read_text()
    metrics = "".join(path.read_text() for path in cluster.state_dir.glob("metrics/*.prom"))
    assert 'gpucheck_job_diagnoses_total{cause="application",state="hung"} 2.0' in metrics
    assert not reserved(cluster) and not events(cluster, "suspected")


@pytest.mark.slow
def test_a_pause_puts_off_a_requeue_and_the_watch_is_off_by_default(users_cluster):
    cluster = users_cluster()
    job = PlantedJob(cluster, ranks_a_node=1, options=["--comment=gpucheck=requeue-on-hang"])
    job.wait_for_progress()
    job.plant("stop", 0)
    job.plant("none", 0)

    def sweep_once(settings):
        cluster.configure(SWEEPER + settings)
        assert cluster.gpucheck("sweep", "--once").returncode == 0
        return len(events(cluster, "job-hung")), cluster.job(job.id, "RestartCnt")

    assert sweep_once("[watch]\nquiet_minutes = 0.01\n") == (0, "0")
    assert sweep_once(WATCH + "min_nodes = 3\n") == (0, "0")
    cluster.gpucheck("pause", "--for=1h")
    wait_until(lambda: sweep_once(WATCH) == (1, "0"), "the report")
    assert sweep_once(WATCH) == (1, "0")
    cluster.gpucheck("pause", "--lift")
    assert sweep_once(WATCH) == (1, "1")


@pytest.mark.slow
def test_a_node_that_slows_a_job_is_tested_between_that_job_and_the_next(users_cluster):
    cluster = users_cluster(hardware="a100-pcie")
    job = PlantedJob(cluster, ranks_a_node=1, options=["--gres=gpu:1", "--exclusive", "--time=60"])
    job.wait_for_progress()
    waiting = cluster.submit("--nodelist=n2", script="true")
    cluster.machines["n2"].change(nvml={"0.clock_reasons": 0x80})
    with sweeping(cluster, WATCH):
        wait_until(lambda: reserved(cluster), "the reservation", 120)
        cluster.machines["n2"].repair()
        job.wait_for_progress()
        assert not cluster.drained("n2") and not events(cluster, "testing")
        job.cancel()
        wait_until(lambda: cluster.job(waiting) == "COMPLETED", "the next job")
        assert events(cluster, "passed") == [("n2", None)]
    assert events(cluster, "suspected") == [("n2", job.id)] and not events(cluster, "drained")


@pytest.mark.slow
def test_a_failed_jobs_suspect_is_tested_before_the_job_that_was_waiting_for_it(users_cluster):
    cluster = users_cluster(hardware="a100-pcie", hooks=True)
    (folder := cluster.folder / "work").mkdir()
    folder.chmod(0o777)

    def fail_before_another_job(node, error):
        script = f"until [ -e go ]; do sleep 0.1; done; echo '{error}'; exit 1"
        place = (f"--nodelist={node}", "--exclusive", f"--chdir={folder}")
        failing = cluster.submit(*place, "--output=%x-%j.out", script=script)
        wait_until(lambda: cluster.job(failing) == "RUNNING", "the first job")
        return cluster.submit(*place, script=f"date +%s.%N > started.{node}")

    with sweeping(cluster, ""):
        waiting = [fail_before_another_job("n1", "KeyError: 7"), fail_before_another_job("n2", ECC_ERROR)]
        (folder / "go").touch()
        wait_until(lambda: all(cluster.job(job) == "COMPLETED" for job in waiting), "the next jobs", 120)
    history = json.loads(cluster.gpucheck("history", "--json").stdout)["events"]
    (test,) = [event for event in history if event["kind"] == "passed"]
    started = {node: float((folder / f"started.{node}").read_text()) for node in cluster.names}
    assert test["node"] == "n2" and started["n1"] < test["time"] < started["n2"]
    assert len(events(cluster, "suspected")) == 1 and not events(cluster, "drained")


def test_a_completing_job_is_not_taken_for_a_job_of_its_last_node(users_cluster, tmp_path):
    epilog = tmp_path / "epilog"
    epilog.write_text('#!/bin/sh\n[ "$SLURMD_NODENAME" = n1 ] || /bin/sleep 60\n')
    epilog.chmod(0o755)
    cluster = users_cluster(MC_EPILOG=epilog)
    (output := cluster.folder / "output").touch()
    output.chmod(0o666)
    job = cluster.submit("--nodes=2", f"--output={output}", script=f"echo '{ECC_ERROR}'; exit 1")
    wait_until(
        lambda: (cluster.job(job), cluster.job(job, "NodeList")) == ("COMPLETING", "n2"), "n1's epilog"
    )
    diagnosis = json.loads(cluster.gpucheck("job", job, "--json").stdout)
    assert (diagnosis["cause"], diagnosis["culprits"]) == ("gpu", [])
    assert "The job's epilog has not finished on n2." in diagnosis["unread"]


def test_failed_jobs_make_suspects_but_not_by_their_own_faults(users_cluster):
    cluster = users_cluster(nodes=4, hardware="a100-pcie")
    (outputs := cluster.folder / "outputs").mkdir()
    outputs.chmod(0o777)

    def fail(user, node, error):
        script = f"echo 'Traceback (most recent call last):'; echo '{error}'; exit 1"
        options = ("--wait", f"--nodelist={node}", f"--output={outputs}/%j", f"--wrap={script}")
        return cluster.start(
            "setpriv", "--reuid", user, "--regid", user, "--clear-groups", "sbatch", *options
        )

    deaths = [(4242, "n1", "KeyError: 7")] * 3 + [(4242, "n2", ECC_ERROR), (4242, "n4", ECC_ERROR)]
    deaths += [(uid, "n3", "") for uid in (0, 1, 0)]
    for each in [fail(*death) for death in deaths]:
        assert each.wait(60) == 1
    cluster.machines["n4"].change(nvml={"0.ecc_unc_volatile": 1})
    with sweeping(cluster, ""):
        wait_until(lambda: cluster.drained("n4") and len(events(cluster, "passed")) == 2, "three tests", 120)
        wait_until(lambda: not reserved(cluster), "the reservations to go")
    assert {node for node, _ in events(cluster, "suspected")} == {"n2", "n3", "n4"}
    assert [node for node in cluster.names if cluster.drained(node)] == ["n4"]
    ranking = json.loads(cluster.gpucheck("history", "--suspects", "--json").stdout)["suspects"]
    assert {each["node"]: each["culprit_jobs"] for each in ranking} == {"n3": 2, "n4": 0}

    before = events(cluster, "suspected")
    assert cluster.gpucheck("sweep", "--once").returncode == 0
    assert events(cluster, "suspected") == before
