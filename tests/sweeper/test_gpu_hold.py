"""One GPU out of service, on real Slurm. The cards are simulated."""

import json
import time

import pytest

from slurm_gpucheck.model.gpu_hold import GpuHold
from tests.support.cluster import wait_until

DEAD = {"3.remap_failed": 1}


def holders(cluster):
    return cluster.run("squeue", "-h", "--name=gpucheck-hold", "--states=pending,running", "-o%i").split()


def gpus_of_a_full_node(cluster, expected):
    """Submits a job for each of the eight GPUs, and returns Slurm's indices of those that jobs got."""
    seen = cluster.folder / f"seen-{time.monotonic_ns()}"
    seen.mkdir()
    seen.chmod(0o777)
    script = f"touch {seen}/$SLURM_JOB_GPUS; sleep 600"
    jobs = [cluster.submit("--gres=gpu:1", script=script) for _ in range(8)]
    wait_until(lambda: len(list(seen.iterdir())) >= expected, "the node to fill")
    if expected < len(jobs):
        wait_until(lambda: cluster.job(jobs[-1], "Reason") == "Resources", "the last job to find no GPU")
    indices = sorted(int(path.name) for path in seen.iterdir())
    cluster.run("scancel", *reversed(jobs))
    wait_until(lambda: not cluster.run("squeue", "-h", "--user=mcuser"), "the jobs' epilogs")
    return indices


@pytest.fixture
def cluster(site):
    # One core more than GPUs, so that it is never for want of a core that a job waits.
    cluster = site(nodes=1, hardware="hgx-h100")
    cluster.control("stop", "n1")
    cluster.slurm_conf_with("CPUs=8", "CPUs=9")
    cluster.control("start", "n1")
    wait_until(lambda: cluster.run("sinfo", "-h", "-o%t") == "idle", "the node")
    return cluster


@pytest.mark.slurm
def test_no_job_gets_a_held_gpu_and_the_other_seven_work(cluster):
    cluster.machines["n1"].change(nvml=DEAD)
    cluster.health_check("n1")
    assert ("n1", "testing") not in cluster.sweep() and "rma GPU3" in cluster.reason("n1")
    done = cluster.gpucheck("hold", "n1", "--gpu=3", "--why=waits for the vendor")
    assert done.returncode == 0, done.stderr
    assert ("n1", "resumed") in cluster.sweep() and len(holders(cluster)) == 1
    assert gpus_of_a_full_node(cluster, 7) == [0, 1, 2, 4, 5, 6, 7] and not cluster.drained("n1")
    (held,) = json.loads(cluster.gpucheck("status", "--json").stdout)["held_gpus"]
    assert (held["node"], held["number"], held["node_closed"]) == ("n1", 3, False)

    cluster.machines["n1"].change(nvml={"5.remap_pending": 1})
    assert "drained: gpucheck: reset GPU5" in cluster.health_check("n1")
    cluster.machines["n1"].change(nvml={"5.remap_pending": 0})
    wait_until(lambda: ("n1", "resumed") in cluster.sweep(), "a test, for which the holder must go")
    assert len(holders(cluster)) == 1 and "guard" not in cluster.run("scontrol", "show", "res")

    cluster.machines["n1"].change(nvml={"3.remap_failed": 0, "3.serial": "999"})
    assert ("n1", "gpu-released") in cluster.sweep() and holders(cluster) == []
    assert "gpucheck-" not in cluster.run("scontrol", "show", "res")


@pytest.mark.slurm
@pytest.mark.slow
def test_a_job_is_refused_the_card_even_if_its_holder_is_cancelled(cluster):
    assert cluster.gpucheck("hold", "n1", "--gpu=0").returncode == 0
    cluster.run("scancel", *holders(cluster))
    cluster.wait_for_epilogs()
    ran = cluster.control("user", "srun", "--gres=gpu:1", "echo", "ran", check=False)
    assert "ran" not in ran.stdout and cluster.reason("n1").endswith("[gpu-hold]")
    cluster.wait_for_epilogs()
    assert ("n1", "resumed") in cluster.sweep() and len(holders(cluster)) == 1
    assert cluster.control("user", "srun", "--gres=gpu:1", "printenv", "SLURM_STEP_GPUS").stdout != "0\n"
    assert cluster.gpucheck("release", "n1").returncode == 0
    assert gpus_of_a_full_node(cluster, 8) == list(range(8))


@pytest.mark.slurm
@pytest.mark.slow
def test_a_hold_waits_for_a_busy_card_and_ends_at_its_time(cluster):
    for bad, said in (("8", "no GPU '8'"), ("", "no GPU ''"), ("ff:00", "no GPU")):
        assert said in cluster.gpucheck("hold", "n1", f"--gpu={bad}").stderr
    assert "gpucheck-" not in cluster.run("scontrol", "show", "res")
    job = cluster.submit("--gres=gpu:6", script="sleep 600")
    wait_until(lambda: cluster.job(job) == "RUNNING", "the job")
    assert "a job is using that GPU" in cluster.gpucheck("hold", "n1", "--gpu=3").stdout
    waiting = cluster.submit("--gres=gpu:8")
    cluster.run("scancel", job)
    wait_until(lambda: cluster.job(job) == "CANCELLED", "the job's end")
    cluster.sweep()
    assert len(holders(cluster)) == 1 and cluster.job(waiting) == "PENDING"
    until = time.time() + 5
    done = cluster.gpucheck("hold", "n1", "--gpu=3", "--for=3s", "--json")
    assert json.loads(done.stdout)["done"] == "gpu-held"
    wait_until(lambda: time.time() > until and ("n1", "gpu-released") in cluster.sweep(), "the expiry")
    wait_until(lambda: cluster.job(waiting) == "COMPLETED", "the job that needs all eight")
    cluster.run("scontrol", "update", "partitionname=gpu", "oversubscribe=exclusive")
    assert "the whole node" in cluster.gpucheck("hold", "n1", "--gpu=3").stderr


def hold_on(node, seconds=3600):
    card = node.check()["gpus"][3]
    hold = GpuHold(3, 3, card["address"], card["serial"], time.time() + seconds)
    imports = "from slurm_gpucheck.node import held_gpus"
    node.evaluate(imports, f"held_gpus.store([{tuple(hold)}])")
    return card["address"]


def test_only_the_held_cards_faults_are_excused_and_only_while_it_is_held(node):
    address = hold_on(node)
    node.change(nvml=DEAD)
    node.log(f"NVRM: Xid (PCI:{address[:-2]}): 79, pid=1, GPU has fallen off the bus.")
    report = node.check()
    assert report["status"] == "warn" and {"xid", "row-remap"} <= {f["check"] for f in report["findings"]}
    node.change(nvml={"2.remap_failed": 1})
    assert node.check()["reason"].startswith("gpucheck: rma GPU2")
    node.change(nvml={"2.remap_failed": 0})
    hold_on(node, seconds=-1)
    assert node.check()["status"] == "fail"
    hold_on(node)
    node.change(nvml={"3.serial": "999"})
    assert node.check()["status"] == "fail", "a new card is judged"


def test_a_prolog_refuses_only_a_job_that_was_given_the_held_card(node):
    hold_on(node)
    assert node.check("prolog", SLURM_JOB_ID="7", SLURM_JOB_GPUS="2,4")["status"] == "pass"
    assert node.check("prolog", SLURM_JOB_ID="8", SLURM_JOB_GPUS="2,3")["reason"].endswith("[gpu-hold]")


def test_the_deep_checks_leave_a_held_card_alone(node, simulated_cuda):
    address = hold_on(node)
    report = json.loads(node.gpucheck("deep", "--checks=memory", "--json", **simulated_cuda).stdout)
    tested = {each["device"] for each in report["measurements"]}
    assert len(tested) == 7 and address not in tested
