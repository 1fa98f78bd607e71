"""`doctor` names what would keep a healthy node out of service, and the cure works."""

import re
import shutil
import subprocess

import pytest

from slurm_gpucheck.config import load
from slurm_gpucheck.config.sweeper import SweeperSettings
from slurm_gpucheck.history.store import History
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.setup import doctor_slurm, doctor_sweeper, doctor_tools
from slurm_gpucheck.setup.conf_lines import merged_lines
from slurm_gpucheck.slurm.model import Partition
from slurm_gpucheck.slurm.site_config import SiteConfig
from tests.support.cluster import BIN, wait_until
from tests.support.site_limits import apply_cure, each_limit


def site(version="24.11.5", **values):
    lines = [f"{key} = {value}" for key, value in (values | {"SLURM_VERSION": version}).items()]
    return SiteConfig("\n".join(lines))


def verdict(diagnosis):
    return diagnosis.status.value, diagnosis.fix


@pytest.mark.slurm
@each_limit()
def test_the_test_job_gets_round_a_limit_or_names_it_with_a_cure_that_works(make_cluster, limit):
    cluster = limit.cluster(make_cluster, hooks=False)
    found = cluster.doctor()["test-job"]
    assert found["status"] == limit.doctor_says and re.search(limit.cause, found["message"]), found
    assert cluster.leaks() == []
    if found["status"] != "pass":
        cluster.configure(apply_cure(cluster, found["fix"]))
        cured = cluster.doctor()["test-job"]
        assert cured["status"] == "pass" and "n[1-3]" in cured["message"], cured


@pytest.mark.slurm
@pytest.mark.slow
def test_the_test_job_reports_what_its_nodes_lack_and_keeps_off_busy_ones(make_cluster):
    cluster = make_cluster(nodes=2, hooks=False)
    (cluster.folder / "n2/state").rmdir()
    assert cluster.doctor()["state"]["message"].startswith("on n2: cannot write to")

    cluster.command.write_text("#!/bin/sh\nexit 127\n")
    assert cluster.doctor()["command"]["status"] == "fail"

    job = cluster.submit("--nodes=2", script="sleep 300")
    wait_until(lambda: cluster.job(job) == "RUNNING", "the user's job")
    assert cluster.doctor()["test-job"]["status"] == "skip"
    assert cluster.run("squeue", "-h", "--states=all", "--format=%i").split().count(str(int(job) + 1)) == 0


@pytest.mark.slurm
@pytest.mark.slow
def test_a_limit_is_found_even_when_every_node_is_drained(make_cluster):
    cluster = make_cluster(nodes=1, hooks=False)
    cluster.drain("n1", "gpucheck: recheck a port is down [port-state]")
    assert cluster.doctor()["test-job"]["status"] == "skip"
    cluster.run("scontrol", "update", "partitionname=gpu", "DisableRootJobs=YES")
    assert cluster.doctor()["test-job"]["status"] == "fail"
    assert cluster.drained("n1") and cluster.leaks() == []


@pytest.mark.slurm
@pytest.mark.slow
def test_a_lone_island_and_a_standing_maintenance_reservation_are_named(make_cluster):
    islands = "SwitchName=s1 Nodes=n[1-2]\nSwitchName=s2 Nodes=n3"
    cluster = make_cluster(
        nodes=3, hooks=False, MC_EXTRA_CONF="TopologyPlugin=topology/tree", MC_TOPOLOGY=islands
    )
    standing = "scontrol create reservation reservationname=p starttime=now duration=infinite users=mcuser"
    cluster.run(*standing.split(), "nodes=n3", "flags=MAINT")
    found = cluster.doctor()
    assert found["topology"]["status"] == "warn" and "with n3," in found["topology"]["message"]
    assert found["test-job"]["status"] == "pass" and "n[1-2]" in found["test-job"]["message"]
    assert found["reservations"]["status"] == "warn"
    cluster.run("sh", "-c", found["reservations"]["fix"])
    assert cluster.doctor("--no-job")["reservations"]["status"] == "pass"


@pytest.mark.slurm
def test_slurm_is_asked_even_with_no_slurm_conf_named(make_cluster):
    """A configless host has no file. This scontrol stands in for one that finds its controller in DNS."""
    cluster = make_cluster(nodes=1, hooks=False)
    conf = f"SLURM_CONF={cluster.folder}/slurm/etc/slurm.conf"
    names = ("scontrol", "sinfo", "sbatch")
    env = cluster.programs(**{name: f'{conf} exec {shutil.which(name)} "$@"' for name in names})
    output = cluster.run(
        "env", "-u", "SLURM_CONF", BIN / "gpucheck", "doctor", "--no-job", env=env, check=False
    )
    assert re.search(r"pass +slurm +Slurm \S+ answers", output)


@pytest.mark.slurm
def test_a_full_disk_is_named(make_cluster):
    cluster = make_cluster(nodes=1, hooks=False)
    cluster.run("mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", cluster.state_dir)
    cluster.run("sh", "-c", f"head -c 4096 /dev/zero >{cluster.state_dir}/filler")
    found = cluster.doctor("--no-job")["state"]
    assert found["status"] == "fail" and "No space left" in found["message"] and "df -h" in found["fix"]


def test_a_job_that_cannot_be_requeued_is_a_warning():
    no_hold = {"SchedulerParameters": "nohold_on_prolog_fail", "PrologFlags": "Alloc"}
    cases = [
        (site(JobRequeue=1, **no_hold), ("pass", "")),
        (site(JobRequeue=0, **no_hold), ("warn", "PrologFlags=Alloc,ForceRequeueOnFail")),
        (site("22.05.8", JobRequeue=0, **no_hold), ("warn", "JobRequeue=1")),
        (site(JobRequeue=0, **no_hold | {"PrologFlags": "ForceRequeueOnFail"}), ("pass", "")),
    ]
    for config, expected in cases:
        assert [verdict(found) for found in doctor_slurm.requeue(config)] == [expected]
    assert list(merged_lines("PrologFlags=Alloc", site(JobRequeue=0))) == [
        "PrologFlags=Alloc,ForceRequeueOnFail"
    ]


def test_hooks_inside_the_jobs_cgroup_are_a_warning():
    (found,) = doctor_slurm.prolog_flags(site(PrologFlags="Alloc,Contain,DeferBatch,RunInJob"))
    assert verdict(found) == ("warn", "PrologFlags=Alloc,Contain,DeferBatch")


def test_power_saving_fails_only_where_it_undrains_nodes():
    saving = {"SuspendProgram": "/bin/true", "SuspendTime": "300 sec"}
    undrains = saving | {"SlurmctldParameters": "cloud_dns,idle_on_node_suspend"}
    by_partition = undrains | {"SuspendTime": "INFINITE"}
    cases = [
        (site(**saving), [], ("pass", "")),
        (site(**undrains), [], ("fail", "SuspendExcStates=DRAIN")),
        (site("22.05.8", **undrains), [], ("fail", "SlurmctldParameters=cloud_dns")),
        (site(SuspendExcStates="DOWN,DRAIN", **undrains), [], ("pass", "")),
        (site(**by_partition), [Partition("p")], ("pass", "")),
        (site(**by_partition), [Partition("p", saves_power=True)], ("fail", "SuspendExcStates=DRAIN")),
    ]
    for config, partitions, expected in cases:
        assert verdict(doctor_sweeper.power_saving(config, partitions)) == expected


def test_reboots_need_a_program_and_time():
    short = {"RebootProgram": "/sbin/reboot", "ResumeTimeout": "60 sec", "ReturnToService": 2}
    cases = [
        (site(), ("fail", "RebootProgram=/usr/sbin/reboot")),
        (site(**short), ("warn", "ResumeTimeout=1800")),
        (site("22.05.8", **short), ("fail", "ResumeTimeout=1800")),
        (site(**short | {"ResumeTimeout": "900 sec"}), ("pass", "")),
    ]
    for config, expected in cases:
        assert verdict(doctor_sweeper.reboots(config, SweeperSettings({"reboot": True}))) == expected
    assert verdict(doctor_sweeper.reboots(site(), SweeperSettings())) == ("skip", "")


def test_a_damaged_history_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUCHECK_STATE_DIR", str(tmp_path))
    History().close()
    assert verdict(doctor_sweeper.diagnose_history()) == ("pass", "")
    file = tmp_path / "history.sqlite"
    sound = file.read_bytes()
    for damaged in (sound[:8192] + b"\xff" * 4096 + sound[12288:], b"no database" * 100):
        file.write_bytes(damaged)
        status, fix = verdict(doctor_sweeper.diagnose_history())
        assert status == "fail" and "restart gpucheck-sweeper" in fix


def tools(monkeypatch, folder, config):
    monkeypatch.setenv("PATH", str(folder))
    (file := folder / "config.toml").write_text(config)
    found = doctor_tools.diagnose_tools(load(str(file)), Snapshot("n1", "deep"), has_gpus=True)
    return {diagnosis.check: diagnosis for diagnosis in found}


def test_a_missing_tool_fails_only_if_the_site_named_its_check(tmp_path, monkeypatch):
    by_default = tools(monkeypatch, tmp_path, "")
    assert [by_default[name].status.value for name in ("iperf3", "fio", "ib_write_bw")] == [
        "warn",
        "skip",
        "skip",
    ]
    assert tools(monkeypatch, tmp_path, '[sweeper]\nchecks = ["net"]')["iperf3"].status.value == "fail"


def test_a_missing_tool_is_named_as_its_maker_ships_it(tmp_path, monkeypatch):
    found = tools(monkeypatch, tmp_path, "")
    assert "perftest" in found["ib_write_bw"].fix and "ROCm Validation Suite" in found["rvs"].fix


@pytest.mark.parametrize(
    ("function", "plugin", "expected"),
    [
        ("other", "pmix", "without MPI"),
        ("MPI_Init", "pmi2", "no MPI plugin pmix"),
        ("MPI_Init", "pmix", "can run"),
    ],
)
def test_nccl_tests_need_mpi_in_the_program_and_in_slurm(tmp_path, monkeypatch, function, plugin, expected):
    source = f"int {function}(void) {{ return 0; }} int main(void) {{ return {function}(); }}"
    subprocess.run(
        ["cc", "-xc", "-", "-o", tmp_path / "all_reduce_perf"], input=source, text=True, check=True
    )
    (tmp_path / "srun").write_text(
        f"#!/bin/sh\nprintf 'MPI plugin types are...\\n\\tnone\\n\\t{plugin}\\n'\n"
    )
    (tmp_path / "srun").chmod(0o755)
    assert expected in tools(monkeypatch, tmp_path, "")["nccl-tests"].message
