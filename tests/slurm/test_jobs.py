"""Reading, changing and starting jobs, on real Slurm."""

import json
import re
import shutil

import pytest

from slurm_gpucheck.slurm import limits
from tests.support.cluster import wait_until

on_slurm = pytest.mark.slurm


def details(cluster, job_id):
    return json.loads(
        cluster.python(f"import json; print(json.dumps(slurm.job_details('{job_id}')._asdict()))")
    )


@on_slurm
def test_a_jobs_own_text_cannot_forge_its_details_and_a_note_lands_on_one_task(make_cluster):
    cluster = make_cluster(nodes=2, hooks=False)
    forged = "x UserId=root(0)|0|\n0|"
    (work := cluster.folder / "work").mkdir()
    work.chmod(0o777)
    options = ("--array=1-2", "--output=%u.out", f"--comment={forged}", f"--chdir={work}")
    array = cluster.submit(*options, "--error=%A_%3a.%x", "--job-name=j", script="sleep 300")
    wait_until(lambda: len(list(work.iterdir())) == 3, "both tasks")
    cluster.python(f"slurm.set_admin_comment('{array}', 'a note')")
    last, first = details(cluster, array), details(cluster, f"{array}_1")
    assert (last["uid"], last["user"], last["comment"]) == (4242, "mcuser", forged)
    assert (first["stdout"], first["stderr"]) == (f"{work}/mcuser.out", f"{work}/{array}_001.j")
    assert (last["admin_comment"], first["admin_comment"]) == ("a note", "")

    failed = cluster.submit(script="exit 3")
    wait_until(lambda: cluster.job(failed) == "FAILED", "the job's end")
    assert (details(cluster, failed)["exit_code"], details(cluster, failed)["signal"]) == (3, 0)
    assert (
        cluster.python("print([job.id for job in slurm.ended_jobs(0, only_failed=True)])") == f"['{failed}']"
    )
    assert cluster.python("print(slurm.job('999'), slurm.job_details('999'))") == "None None"


@on_slurm
@pytest.mark.slow
def test_a_job_that_the_controller_has_forgotten_comes_from_accounting(make_cluster):
    if not shutil.which("slurmdbd"):
        pytest.skip("needs slurmdbd and MariaDB: make test-slurmdbd")
    cluster = make_cluster(nodes=1, hooks=False, MC_ACCOUNTING=1, MC_EXTRA_CONF="MinJobAge=2")
    job = cluster.submit("--job-name=a|b", script="exit 3")
    wait_until(lambda: details(cluster, job)["from_accounting"], "the controller to forget it", 150)
    found = details(cluster, job)
    assert (found["uid"], found["name"], found["exit_code"], found["nodes"]) == (4242, "a|b", 3, "n1")
    assert (
        cluster.python("print([job.id for job in slurm.ended_jobs(1e9, only_failed=True)])") == f"['{job}']"
    )


@on_slurm
@pytest.mark.slow
def test_a_requeued_job_avoids_a_node_and_those_that_its_owner_excluded(make_cluster):
    cluster = make_cluster(nodes=3, hooks=False)
    job = cluster.submit("--exclude=n2", script="sleep 300")
    wait_until(lambda: cluster.job(job) == "RUNNING", "the job")
    first = cluster.job(job, "NodeList")
    cluster.python(f"slurm.requeue('{job}', ['{first}'])")
    wait_until(lambda: cluster.job(job) == "RUNNING", "its restart")
    assert {first, cluster.job(job, "NodeList")} == {"n1", "n3"}


@on_slurm
def test_a_marker_blocks_no_job_can_be_renewed_and_outlives_any_node(make_cluster):
    cluster = make_cluster(nodes=2, hooks=False)
    cluster.python("slurm.reserve_far_ahead('gpucheck-m')")
    cluster.control("user", "srun", "--nodes=2", "--time=3650-0", "--immediate=30", "true")
    renew = (
        "(old,) = slurm.reservations(); slurm.renew_far_ahead(old.name); print(slurm.reservations() > [old])"
    )
    wait_until(lambda: cluster.python(renew) == "True", "a later start")
    cluster.control("stop", "n1")
    cluster.slurm_conf_with("n[1-2]", "n2")
    assert cluster.python("print([found.name for found in slurm.reservations()])") == "['gpucheck-m']"


@on_slurm
@pytest.mark.slow
def test_a_scan_gives_a_time_limit_that_fits_and_the_sites_options_win(make_cluster):
    conf = "JobSubmitPlugins=require_timelimit\nPartitionName=short Nodes=n1 MaxTime=7"
    cluster = make_cluster(nodes=1, hooks=False, MC_EXTRA_CONF=conf)
    assert cluster.gpucheck("scan", "--partition=short", "--checks=fast").returncode == 0
    cluster.configure('[slurm]\njob_options = ["--partition=gpu"]')
    assert cluster.gpucheck("scan", "--partition=short", "--checks=fast").returncode == 0
    ran = cluster.run("squeue", "-h", "--states=completed,completing", "--sort=i", "--format=%P %l")
    assert re.fullmatch(r"short 7:00\ngpu [1-5]\d:00", ran)


@pytest.mark.parametrize(
    ("reason", "resource", "cure"),
    [
        ("PartitionConfig", "nothing", "PartitionName"),
        ("Job's QOS not permitted to use this partition (gpu allows a not b)", "nothing", "PartitionName"),
        ("QOSMaxWallDurationPerJobLimit", "time", "add qos"),
        ("AssocMaxWallDurationPerJobLimit", "time", "show assoc"),
        ("QOSMaxMemoryPerNode", "memory", "add qos"),
        ("MaxMemPerLimit", "memory", "PartitionName"),
        ("MaxGRESPerAccount", "size", "add qos"),
        ("PartitionNodeLimit", "size", "PartitionName"),
        ("InvalidAccount", "nothing", "--account"),
    ],
)
def test_a_limits_reason_gives_what_to_ask_less_of_and_a_cure(reason, resource, cure):
    limit = limits.from_pending_reason(reason)
    assert limit.resource.value == resource and cure in limit.cure


def test_a_job_that_only_waits_its_turn_has_met_no_limit():
    waiting = ("", "Resources", "Priority", "Reservation", "ReqNodeNotAvail, UnavailableNodes:QOS1", "Prolog")
    assert [limits.from_pending_reason(reason) for reason in waiting] == [None] * len(waiting)
