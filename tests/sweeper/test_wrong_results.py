"""A wrong result holds its node until a person releases it. Slurm is real, and the GPUs are simulated.

The fault is a command for `replay` that prints another number on one GPU, or a simulated GPU whose products
are wrong. It always goes away again, so every later test passes.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.cluster import wait_until
from tests.sweeper.helpers import drained_nodes

pytestmark = pytest.mark.slurm
RECHECK = "gpucheck: recheck it looks well now [pcie-replays]"
SIMULATED_TORCH = Path(__file__).parents[1] / "support/simulated_torch"


def with_replay(cluster):
    """Returns the file that lists the UUIDs of the GPUs that compute wrongly."""
    for name, machine in cluster.machines.items():
        machine.set_up({"0.uuid": f"GPU-first-of-{name}"})
    faulty = cluster.folder / "faulty"
    faulty.write_text("")
    command = ["sh", "-c", f'grep -q "$CUDA_VISIBLE_DEVICES" {faulty} && echo 41 || echo 42']
    cluster.config.write_text(
        f"{cluster.config.read_text()}[deep.checks.replay]\ncommand = {json.dumps(command)}\n"
    )
    return faulty


def uuid(cluster, node, number=0):
    return cluster.machines[node].node.nvml[f"{number}.uuid"]


def forget_on_node(cluster, node):
    """As a diskless node does in a boot."""
    cluster.machines[node].reboot()
    shutil.rmtree(cluster.folder / node / "state")


def assert_stays_out(cluster, *nodes):
    cluster.sweep()
    assert drained_nodes(cluster) == list(nodes)
    assert all(cluster.incident(node).stage == "held" for node in nodes)


@pytest.mark.slow
def test_the_sweepers_finding_outlasts_a_new_reason_a_boot_and_the_history(site):
    cluster = site()
    faulty = with_replay(cluster)
    faulty.write_text(uuid(cluster, "n1"))
    cluster.drain("n1", "gpucheck: recheck a job went wrong [replay]")
    assert_stays_out(cluster, "n1")
    assert cluster.reason("n1").startswith("gpucheck: inspect GPU0 differs from 3 other GPUs")
    faulty.write_text("")

    # Only the node knows.
    cluster.run("scontrol", "update", "nodename=n1", "extra=")
    cluster.drain("n1", RECHECK)
    shutil.rmtree(cluster.state_dir)
    cluster.machines["n1"].reboot()
    assert_stays_out(cluster, "n1")

    # Only Slurm knows.
    forget_on_node(cluster, "n1")
    cluster.drain("n1", RECHECK)
    shutil.rmtree(cluster.state_dir)
    assert_stays_out(cluster, "n1")

    cluster.gpucheck("release", "n1")
    assert ("n1", "resumed") in cluster.sweep()


@pytest.mark.slow
def test_a_release_clears_the_node_and_a_bare_resume_does_not(site):
    cluster = site()
    faulty = with_replay(cluster)
    faulty.write_text(uuid(cluster, "n1"))
    assert cluster.gpucheck("scan", "--nodes=n[1-2]", "--checks=replay").returncode == 2
    cluster.wait_for_epilogs()
    assert not drained_nodes(cluster), "only --drain drains"
    assert cluster.gpucheck("scan", "--nodes=n[1-2]", "--checks=replay", "--drain").returncode == 2
    faulty.write_text("")
    assert_stays_out(cluster, "n1")
    cluster.run("scontrol", "update", "nodename=n1", "state=resume")
    cluster.sweep()
    cluster.health_check("n1")
    assert cluster.reason("n1").endswith("[wrong-result]")
    cluster.gpucheck("release", "n1")
    assert ("n1", "resumed") in cluster.sweep()
    cluster.health_check("n1")
    assert not drained_nodes(cluster)


@pytest.mark.slow
def test_a_scan_during_a_pause_is_not_forgotten(site):
    cluster = site()
    with_replay(cluster).write_text(uuid(cluster, "n1"))
    cluster.gpucheck("pause")
    cluster.gpucheck("scan", "--nodes=n[1-2]", "--checks=replay", "--drain")
    cluster.wait_for_epilogs()
    assert not drained_nodes(cluster)
    cluster.gpucheck("pause", "--lift")
    for node in cluster.names:
        cluster.health_check(node)
    assert_stays_out(cluster, "n1")


@pytest.mark.slow
def test_a_node_with_too_few_gpus_for_a_vote_is_compared_with_partners(site):
    cluster = site(nodes=3, hardware="t4")
    faulty = with_replay(cluster)
    cluster.drain("n1", "gpucheck: recheck a job went wrong [replay]")
    assert ("n1", "resumed") in cluster.sweep()
    faulty.write_text(uuid(cluster, "n1"))
    cluster.drain("n1", "gpucheck: recheck a job went wrong again [replay]")
    assert_stays_out(cluster, "n1")
    assert "differs from 5 other GPUs" in cluster.reason("n1")


@pytest.mark.slow
def test_a_jobs_deep_check_holds_the_node_through_a_rewritten_reason(site):
    pytest.importorskip("torch")
    settings = '[jobs]\nallow_deep = true\ndeep_checks = ["compute"]\ndeep_seconds = 0.1\n'
    cluster = site(settings)
    prolog = cluster.folder / "prolog"
    sound = prolog.read_text()
    trouble = f"export PYTHONPATH={SIMULATED_TORCH} SIMULATED_TORCH_TROUBLE='all mm off-by-one'"
    prolog.write_text(sound.replace("exec ", f"{trouble}\nexec "))
    job = cluster.submit("--nodelist=n1", "--gres=gpu:1", "--comment=gpucheck=deep")
    wait_until(lambda: cluster.drained("n1"), "the prolog's drain")
    reason = cluster.reason("n1")
    assert reason.startswith("gpucheck: rma GPU0") and "owes wrong-result" in reason
    prolog.write_text(sound)
    wait_until(lambda: cluster.job(job) == "PENDING", "the requeue")
    cluster.run("scancel", job)
    cluster.wait_for_epilogs()
    assert list((cluster.folder / "n1").rglob("wrong-results.json"))
    cluster.drain("n1", "gpucheck: reset it only needs a reset [xid]")
    cluster.python(
        "import os; from slurm_gpucheck.node import latches\n"
        f"os.environ.update({cluster.machines['n1'].environment()!r}, SLURMD_NODENAME='n1')\n"
        "latches.clear(latches.mark())"
    )
    assert_stays_out(cluster, "n1")


@pytest.mark.slow
def test_a_person_may_hold_the_card_and_return_the_others(site, simulated_cuda):
    cluster = site("[deep]\nquick_seconds = 0.1\n")
    cluster.env |= simulated_cuda
    with_replay(cluster).write_text(uuid(cluster, "n1"))
    cluster.gpucheck("scan", "--nodes=n1", "--checks=replay", "--drain")
    cluster.wait_for_epilogs()
    assert_stays_out(cluster, "n1")
    assert cluster.gpucheck("hold", "n1", "--gpu=0", "--for=1h").returncode == 0
    done = cluster.gpucheck("sweep", "--once")
    assert not drained_nodes(cluster), done.stderr


def test_a_pass_does_not_pay_a_wrong_result_that_only_the_reason_remembers(site):
    cluster = site()
    cluster.drain("n1", "gpucheck: recheck it looks well now; owes wrong-result [pcie-replays]")
    cluster.drain("n2", RECHECK)
    assert_stays_out(cluster, "n1")
