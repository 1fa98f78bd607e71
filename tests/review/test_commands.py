"""`status`, `why`, `history` and `bundle` on real Slurm, with simulated GPUs."""

import tarfile

import pytest

from tests.review.hidden_gpus import hide_gpus_outside_jobs
from tests.review.hostile import HOSTILE, assert_plain
from tests.review.printed import printed
from tests.support.cluster import wait_until

pytestmark = pytest.mark.slurm
SUITE = '[gate]\nconfirm_interval_seconds = 0\n[sweeper]\nchecks = ["fast"]\n'
GPU1, SERIAL1 = "0000:2a:00.0", "1650000000001"


def test_status_works_from_slurm_alone_and_groups_by_cause(make_cluster):
    cluster = make_cluster(nodes=5, config=SUITE)
    assert printed(cluster, "status")[1]["status"] == "pass"
    for name in ("n1", "n2"):
        cluster.machines[name].change(nvml={"1.ecc_unc_volatile": 2})
        cluster.health_check(name)
    cluster.drain("n3", "ticket 42")
    cluster.configure('mode = "observe"\n' + SUITE)
    cluster.machines["n4"].change(nvml={"0.ecc_unc_volatile": 1})
    cluster.health_check("n4")
    text, status = printed(cluster, "status")
    assert [(n["node"], n["owner"], n["action"]) for n in status["nodes"]] == [
        ("n1", "gpucheck", "reset"),
        ("n2", "gpucheck", "reset"),
        ("n3", "root", "none"),
    ]
    assert [(n["node"], n["why"]) for n in status["would_drain"]] == [("n4", "observe")]
    assert text.startswith("5 nodes: 2 in service, 2 drained by gpucheck, 1 out by others")
    assert text.splitlines()[3].split()[:5] == ["2", "n[1-2]", "gpucheck", "ecc", "reset"]
    assert "observed" not in text and "nvidia-smi --gpu-reset" in printed(cluster, "why", "n1")[0]
    assert cluster.gpucheck("why", "n99").returncode == 3


def test_a_dead_gpu_is_explained_and_bundled_without_its_user(make_cluster):
    cluster = make_cluster(config=SUITE)
    machine, end = cluster.machines["n1"], cluster.folder / "end"
    healthy = cluster.submit("-wn2")
    job = cluster.submit("-wn1", "--gres=gpu:2", script=f"until [ -e {end} ]; do sleep 0.1; done; exit 1")
    wait_until(lambda: (machine.state_dir / "nodes/n1/state.json").exists(), "the prolog")
    machine.log("NVRM: Xid (PCI:0000:2a:00): 79, pid=7, name=mcuser-train, GPU has fallen off the bus.")
    machine.change(nvml={"1.handle": "!15"})
    end.touch()
    wait_until(lambda: cluster.drained("n1") and cluster.job(job) == "FAILED", "the epilog")
    assert printed(cluster, "why", "--job", job)[1]["nodes"] == ["n1"]
    assert not printed(cluster, "why", "--job", healthy)[1]["hardware"]

    cluster.gpucheck("sweep", "--once")
    text, why = printed(cluster, "why", "n1")
    assert all(part in text for part in ("evidence: NVRM: Xid", "means:", "do:", "Timeline", SERIAL1)), text
    assert why["attempts"] == 1 and {"drained", "failed"} <= {event["kind"] for event in why["events"]}
    for only in ("n1", f"--serial={SERIAL1}", "--check=XID", f"--job={job}", "--since=1h"):
        assert "Xid 79" in printed(cluster, "history", only)[0]
    for other in ("n2", "--serial=1", "--check=ecc", f"--job={healthy}", "--until=1h"):
        assert printed(cluster, "history", other)[1]["events"] == []
    assert printed(cluster, "history", "--suspects")[1]["suspects"][0]["node"] == "n1"

    machine.reboot()
    machine.change(nvml={"1.handle": "!15"})
    for moment in ("after a reboot", "with the node gone"):
        files, _ = bundled(cluster, "n1")
        assert "79, pid=7, name=(removed)" in files["kernel.log"], moment
        assert f"serial: {SERIAL1}" in files["summary.txt"].partition(f"GPU {GPU1}")[2], moment
        assert "mcuser" not in "".join(files.values()), moment
        cluster.run("scontrol", "update", "nodename=n1", "state=down", "reason=unplugged")


def bundled(cluster, node):
    """The archive's files by name, and what the command said beside it."""
    done = cluster.gpucheck("bundle", node, "-o", "rma.tar.gz")
    assert done.returncode == 0, done.stderr
    with tarfile.open(cluster.folder / "rma.tar.gz") as tar:
        return {
            entry.name.partition("/")[2]: tar.extractfile(entry).read().decode() for entry in tar
        }, done.stderr


def test_a_bundle_has_the_hooks_reading_of_gpus_that_a_cgroup_hides(make_cluster):
    cluster = make_cluster(config=SUITE)
    cluster.machines["n1"].change(nvml={"1.ecc_unc_volatile": 2})
    cluster.machines["n1"].log("NVRM: Xid (PCI:0000:2a:00): 48, pid=7, name=run, Alice Wu, Ch 00000008")
    cluster.health_check("n1")
    hide_gpus_outside_jobs(cluster)
    files, said = bundled(cluster, "n1")
    assert "ecc_uncorrected: 2" in files["summary.txt"].partition(f"GPU {GPU1}")[2] and "hides" not in said
    assert "name=(removed), Ch 00000008" in files["kernel.log"] and "Alice" not in "".join(files.values())
    assert "Slurm hides the GPUs" in bundled(cluster, "n2")[1]


def test_hostile_names_and_reasons_stay_text(make_cluster):
    cluster = make_cluster(nodes=3, config=SUITE)
    machine = cluster.machines["n1"]
    machine.start_process(0, 4711, HOSTILE)
    machine.log(f"NVRM: Xid (PCI:0000:2a:00): 79, pid=7, name={HOSTILE}, GPU has fallen off the bus.")
    job = cluster.submit("-wn1", "--gres=gpu:1")
    wait_until(lambda: cluster.reason("n1").startswith("gpucheck: "), "the prolog")
    cluster.drain("n2", HOSTILE)
    assert cluster.gpucheck("hold", "n3", "--why", HOSTILE).returncode == 0
    swept = cluster.gpucheck("sweep", "--once")
    assert_plain(swept.stderr + cluster.reason("n1") + cluster.reason("n3"))
    assert_plain(cluster.job(job, "admin_comment"))
    for command in ("status", "history", "why n1", "why n2", "why n3"):
        assert "<img src=x" in printed(cluster, *command.split())[0], command
    assert printed(cluster, "why", "--job", job)[1]["nodes"] == ["n1"]
    assert [node["node"] for node in printed(cluster, "status")[1]["nodes"]] == ["n1", "n2", "n3"]
