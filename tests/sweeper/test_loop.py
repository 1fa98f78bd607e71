"""The closed loop on real slurmctld and slurmd, with simulated GPUs."""

import pytest

from tests.support.cluster import wait_until

pytestmark = pytest.mark.slurm
NO_HOLD = (
    "SchedulerParameters=nohold_on_prolog_fail,batch_sched_delay=0,sched_min_interval=0,sched_interval=1"
)
BAD_ECC = {"1.ecc_unc_volatile": 2}


def test_fault_drain_requeue_sweep_and_resume(site):
    cluster = site(MC_EXTRA_CONF=NO_HOLD)
    cluster.machines["n1"].change(nvml=BAD_ECC)
    job = cluster.submit("--gres=gpu:1")
    wait_until(lambda: cluster.job(job) == "COMPLETED", "the job to move on")
    assert cluster.job(job, "NodeList") == "n2" and "n1: reset GPU1" in cluster.job(job, "admin_comment")
    assert (reason := cluster.reason("n1")).startswith("gpucheck: reset GPU1") and "0000:2a:00.0" in reason

    waiting = cluster.submit("-wn1")
    assert ("n1", "failed") in cluster.sweep()
    assert cluster.reason("n1") == reason and cluster.job(waiting) == "PENDING"
    assert cluster.sweep() == []

    cluster.machines["n1"].repair()
    assert cluster.sweep() == [("n1", "testing"), ("n1", "passed"), ("n1", "resumed")]
    wait_until(lambda: cluster.job(waiting) == "COMPLETED", "the waiting job")
    assert [evidence.label for evidence in cluster.history().evidence("n1")] == ["drained"]


def test_a_persons_drain_is_touched_by_neither_hook_nor_sweeper(site):
    cluster = site()
    cluster.machines["n1"].change(nvml=BAD_ECC)
    cluster.drain("n[1-2]", "ticket 42, not gpucheck: ours")
    assert "the reason stays" in cluster.health_check("n1")
    assert cluster.sweep() == [("n1", "finding")]
    assert {cluster.reason(node) for node in cluster.names} == {"ticket 42, not gpucheck: ours"}


def test_an_epilog_names_the_job_during_which_the_fault_came(site):
    cluster = site(nodes=1)
    job = cluster.submit("--gres=gpu:2", script=f"until [ -e {cluster.folder}/end ]; do sleep 0.1; done")
    wait_until(lambda: (cluster.machines["n1"].state_dir / "nodes/n1/state.json").exists(), "the prolog")
    cluster.machines["n1"].log("NVRM: Xid (PCI:0000:2a:00): 79, pid=1, GPU has fallen off the bus.")
    (cluster.folder / "end").touch()
    wait_until(lambda: cluster.drained("n1"), "the epilog")
    assert f"job {job}" in cluster.reason("n1") and "Xid 79" in cluster.reason("n1")


@pytest.mark.parametrize("trouble", ["config", "controller", "observe"])
def test_a_job_runs_on_a_faulty_node_when_the_tool_cannot_or_may_not_drain(site, trouble):
    cluster = site(nodes=1)
    cluster.machines["n1"].change(nvml=BAD_ECC)
    (stuck := cluster.folder / "stuck").mkdir()
    for name in ("sinfo", "scontrol"):
        (stuck / name).write_text("#!/bin/sh\nexec /bin/sleep 100\n")
        (stuck / name).chmod(0o755)
    configs = {"config": "mdoe = 1\n", "observe": 'mode = "observe"\n'}
    cluster.configure(configs.get(trouble, f'[slurm]\nbin_dir = "{stuck}"\ntimeout_seconds = 1\n'))
    job = cluster.submit()
    wait_until(lambda: cluster.job(job) == "COMPLETED", "the job")
    assert not cluster.drained("n1")
    assert ("(observe) reset GPU1" in cluster.run("scontrol", "show", "node", "n1")) == (trouble == "observe")


def test_the_healthy_path_makes_no_slurm_call(site):
    cluster = site(nodes=1)
    cluster.control("stop", "ctld")
    assert cluster.health_check("n1") == ""


def test_unknown_resumes_nothing(site):
    cluster = site()
    cluster.configure('[sweeper]\nchecks = ["fast", "memory"]\n')
    cluster.drain("n1", "gpucheck: recheck something [xid]")
    assert ("n1", "inconclusive") in cluster.sweep()
    assert cluster.reason("n1") == "gpucheck: recheck something [xid]"
    assert "CuPy is not installed" in cluster.incident("n1").problem


@pytest.mark.slow
def test_the_default_suite_borrows_partners_and_never_drains_them(site, simulated_cuda):
    cluster = site(nodes=4, hardware="cpu")
    cluster.configure("[scan]\nseconds = 1\nslow_percent = 90\n")
    cluster.control(
        "node", "n1", *"tc qdisc add dev eth0 root tbf rate 20mbit burst 256kb latency 50ms".split()
    )
    cluster.drain("n1", "gpucheck: recheck something [xid]")
    cluster.sweep()
    assert cluster.reason("n1").startswith("gpucheck: inspect eth0 throughput")
    assert [node for node in cluster.names if cluster.drained(node)] == ["n1"]
    cluster.control("node", "n1", *"tc qdisc del dev eth0 root".split())
    assert cluster.sweep() == []
    assert cluster.gpucheck("release", "n1", "--why=new cable").returncode == 0
    assert ("n1", "resumed") in cluster.sweep()


def test_the_gpu_suite_runs_in_the_sweepers_job(site, simulated_cuda):
    cluster = site()
    cluster.env |= simulated_cuda
    cluster.configure('[deep]\nquick_seconds = 0.1\n[sweeper]\nchecks = ["memory", "compute", "bandwidth"]\n')
    cluster.drain("n[1-2]", "gpucheck: recheck something [xid]")
    assert {("n1", "resumed"), ("n2", "resumed")} <= set(cluster.sweep())
    assert {"memory_bandwidth", "fp16", "bf16"} & {
        m.measurement.name for m in cluster.history().measurements()
    }
