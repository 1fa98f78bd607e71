"""What a job's owner is told of a node's fault, on real Slurm."""

import shutil

import pytest

from tests.support.cluster import wait_until
from tests.sweeper.helpers import XID_79

pytestmark = pytest.mark.slurm


def running(cluster, node, script):
    output = cluster.folder / f"{node}.out"
    output.touch()
    output.chmod(0o666)
    job = cluster.submit(f"-w{node}", "--gres=gpu:2", f"--output={output}", script=f"echo began; {script}")
    wait_until(output.read_text, "the job")
    return job, output


def test_srun_says_why_it_was_refused_and_a_running_job_hears_of_a_fault(site):
    cluster = site()
    cluster.machines["n1"].change(nvml={"1.ecc_unc_volatile": 2})
    refused = cluster.control("user", "srun", "-wn1", "true", check=False)
    assert "n1: reset GPU1" in refused.stderr and "a fault of the node, not of this job" in refused.stderr

    job, output = running(cluster, "n2", "sleep 600")
    cluster.run("scontrol", "update", f"jobid={job}", "admincomment=the site's own")
    cluster.machines["n2"].log(XID_79)
    cluster.health_check("n2")
    for _ in range(2):
        cluster.sweep()
    told = "gpucheck: node n2 had a fault during this job: GPU1 Xid 79"
    assert cluster.job(job, "admin_comment").startswith(f"the site's own; {told}")
    assert wait_until(lambda: output.read_text().count(told), "the message") == 1


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("slurmdbd"), reason="needs slurmdbd and MariaDB")
def test_accounting_says_which_failed_job_met_a_fault(site):
    cluster = site(nodes=3, MC_ACCOUNTING=1)
    end, jobs = cluster.folder / "end", {}
    for node, code in (("n1", 1), ("n2", 0), ("n3", 1)):
        jobs[node], _ = running(cluster, node, f"until [ -e {end} ]; do sleep 0.2; done; exit {code}")
    for node in ("n1", "n2"):
        cluster.machines[node].log(XID_79)
    end.touch()
    cluster.wait_for_epilogs()

    def comment(node):
        return cluster.control("user", "sacct", "-XnP", f"-j{jobs[node]}", "-oadmincomment").stdout.strip()

    told = wait_until(lambda: cluster.sweep() is not None and comment("n1"), "the comment")
    assert told.startswith("gpucheck: node n1 had a fault during this job, which may be why it ended: GPU1")
    assert told.endswith("[xid]") and comment("n2") == comment("n3") == ""
