"""`gpucheck job` on running jobs under real Slurm. The nodes' GPUs are simulated."""

import shutil
import subprocess

import pytest

from tests.support.cluster import BIN, wait_until
from tests.support.planted import PROGRAM, PlantedJob, verdict

pytestmark = pytest.mark.slurm
BRIEFLY = "--seconds=2"


def assert_faults_are_named(job, user, faults):
    """Each fault is planted, named and cured in turn, which also shows that the looks do no harm."""
    for fault, rank, state, cure in faults:
        job.plant(fault, rank)
        diagnosis = job.diagnose(BRIEFLY, user=user)
        assert verdict(diagnosis) == (state, [] if state == "healthy" else [rank]), str(diagnosis)
        assert diagnosis["exit_code"] == {"healthy": 0, "slow": 1, "hung": 2}[state]
        for culprit in diagnosis["culprits"]:
            assert (culprit["node"], culprit["suspect_node"]) == (job.node_of(rank), False)
        yield fault, diagnosis
        job.cure(rank, cure)


@pytest.mark.parametrize(
    ("backend", "launcher", "user"), [("socket", "srun", "user"), ("gloo", "torchrun", "exec")]
)
def test_each_fault_is_named_and_the_job_runs_on(users_cluster, backend, launcher, user):
    job = PlantedJob(users_cluster(), backend, launcher, options=["--gres=gpu:2"])
    job.wait_for_progress()
    faults = [
        ("none", 0, "healthy", None),
        ("checkpoint", 0, "healthy", None),
        ("slow", 2, "slow", None),
        ("sleep", 1, "hung", "USR1"),
        ("stop", 3, "hung", "CONT"),
    ]
    seen = dict(assert_faults_are_named(job, user, faults))
    (sleeper,) = seen["sleep"]["culprits"]
    assert sleeper["device"] == "GPU 1" and "in load_batch" in sleeper["evidence"]
    assert [group["ranks"] for group in seen["sleep"]["groups"]] == [[0, 2, 3], [1]]
    assert "DerivedExitCode=0:0" in job.cluster.run("scontrol", "--details", "show", "job", job.id)

    job.plant("kill", 2)
    if backend == "gloo":  # its peers fail too, and the job ends
        wait_until(lambda: job.cluster.job(job.id) == "FAILED", "the job to fail")
    state, ranks = verdict(job.diagnose(BRIEFLY, user=user))
    assert state in ("hung", "failed") and ranks == [2]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mpicc"), reason="needs Open MPI")
def test_mpi_ranks_with_no_python(users_cluster):
    cluster = users_cluster()
    program = cluster.folder / "planted_job"
    subprocess.run(["mpicc", "-w", "-o", program, PROGRAM.with_suffix(".c")], check=True)
    job = PlantedJob(cluster, program, "mpirun")
    job.wait_for_progress()
    faults = [
        ("none", 0, "healthy", None),
        ("slow", 1, "slow", None),
        ("sleep", 2, "hung", "USR1"),
        ("stop", 0, "hung", "CONT"),
    ]
    assert len(list(assert_faults_are_named(job, "user", faults))) == 4


@pytest.mark.slow
def test_faults_of_the_nodes(users_cluster):
    cluster = users_cluster(nodes=3)
    job = PlantedJob(cluster, nodes=3, ranks_a_node=1, options=["--gres=gpu:1"])
    job.wait_for_progress()

    def blamed():
        diagnosis = job.diagnose(BRIEFLY)
        culprits = [(c["rank"], c["node"], c["device"]) for c in diagnosis["culprits"] if c["suspect_node"]]
        return diagnosis["state"], diagnosis["cause"], culprits

    machine = cluster.machines["n2"]
    machine.change(nvml={"1.clock_reasons": 0x40})  # not the job's GPU
    assert blamed() == ("healthy", "none", [])
    machine.change(nvml={"0.clock_reasons": 0x40})
    assert blamed() == ("slow", "gpu", [(1, "n2", "GPU 0")])
    machine.repair()

    def log_xid(gpu):
        machine.log(f"NVRM: Xid (PCI:{machine.node.nvml[f'{gpu}.bus_id'][4:-2]}): 119, pid=1, name=python")

    job.plant("sleep", 1)
    log_xid(gpu=1)
    assert blamed() == ("hung", "application", [])
    log_xid(gpu=0)
    assert blamed() == ("hung", "gpu", [(1, "n2", "GPU 0")])
    machine.wait(3600)  # now it is older than the job
    assert blamed() == ("hung", "application", [])
    job.cure(1, "USR1")

    # n3 drops the job's packets, and still answers Slurm.
    port = 20000 + int(job.id)
    cluster.control("node", "n3", "ip", "rule", "add", "ipproto", "tcp", "dport", port, "blackhole")
    assert wait_until(
        lambda: blamed() == ("hung", "network", [(None, "n1", None), (None, "n3", None)]), "retries"
    )

    cluster.control("stop", "n3")
    assert blamed() == ("hung", "host", [(None, "n3", None)])


def test_a_user_cannot_look_into_anothers_job_nor_read_roots_variables(users_cluster):
    cluster = users_cluster(nodes=1)
    roots = cluster.run("sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 600")
    users = cluster.submit(script="sleep 600")
    wait_until(lambda: cluster.job(roots) == cluster.job(users) == "RUNNING", "both jobs")
    refused = cluster.control("user", BIN / "gpucheck", "job", roots, check=False)
    assert refused.returncode == 3 and "only they and root" in refused.stderr

    (dump := cluster.folder / "variables").touch()
    dump.chmod(0o666)
    cluster.command.write_text(
        cluster.command.read_text().replace("exec ", f"env >{dump}; id -u >>{dump}; exec ")
    )
    looked = cluster.gpucheck("job", users, "--seconds=1", env={"WEBHOOK_TOKEN": "hunter2"})
    assert "idle on purpose" in " ".join(looked.stdout.split())
    assert "hunter2" not in dump.read_text() and dump.read_text().endswith("\n4242\n")


@pytest.mark.slow
def test_root_reads_the_stacks_that_the_owner_may_not_only_where_the_site_allows(users_cluster):
    cluster = users_cluster()
    job = PlantedJob(cluster, options=["--gres=gpu:2"])
    job.wait_for_progress()
    job.plant("sleep", 3)
    machine = cluster.machines["n2"]
    machine.log(f"NVRM: Xid (PCI:{machine.node.nvml['1.bus_id'][4:-2]}): 119, pid=1, name=python")
    (machine.root / "dev/kmsg").chmod(0o600)
    # For the owner, py-spy fails as it does under Yama.
    refusal = cluster.folder / "py-spy"
    shutil.copy((BIN / "py-spy").resolve(), cluster.folder / "real-py-spy")
    refusal.write_text(
        f'#!/bin/sh\n[ $(id -u) = 0 ] && exec {cluster.folder}/real-py-spy "$@"\necho Permission Denied >&2\n'
    )
    refusal.chmod(0o755)
    for name in cluster.names:
        cluster.control("node", name, "mount", "--bind", refusal, BIN / "py-spy")

    blind = job.diagnose(BRIEFLY)
    assert (verdict(blind), blind["cause"]) == (("hung", [3]), "application")
    assert "load_batch" not in str(blind) and len(blind["unread"]) == 2
    cluster.configure("[watch]\nread_as_root = true\n")
    seeing = job.diagnose(BRIEFLY)
    assert (verdict(seeing), seeing["cause"], seeing["unread"]) == (("hung", [3]), "gpu", [])
    assert "load_batch" in str(seeing["groups"])
