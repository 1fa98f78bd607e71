"""What `gpucheck install` lays out, under real Slurm: `doctor`, and jobs that ask for checks."""

import json

import pytest

from tests.support.cluster import wait_until

pytestmark = pytest.mark.slurm


def diagnosed(cluster, **env):
    return cluster.doctor("--no-job", env={"SLURMD_NODENAME": "n1"} | env)


def test_doctor_gives_the_line_that_fixes_each_problem(make_cluster):
    cluster = make_cluster(nodes=1, hooks=False, MC_EXTRA_CONF="PrologEpilogTimeout=5")
    before = diagnosed(cluster)
    assert before["prolog"]["status"] == "fail" and before["timeouts"]["fix"] == "PrologEpilogTimeout=60"
    assert before["prolog-flags"]["fix"] == "PrologFlags=Alloc,DeferBatch"
    assert {"nohold_on_prolog_fail", "bf_interval=1"} <= set(
        before["requeue"]["fix"].partition("=")[2].split(",")
    )

    installed = json.loads(cluster.gpucheck("install", "--json", "--prefix", cluster.folder / "p").stdout)
    etc = cluster.folder / "p/etc/slurm-gpucheck"
    ready = make_cluster(nodes=1, hooks=False, MC_EXTRA_CONF="\n".join(installed["slurm_conf"]))
    env = {"GPUCHECK_CONFIG": str(etc / "config.toml")}
    after = diagnosed(ready, **env)
    for check in ("config", "slurm", "prolog", "epilog", "prolog-flags", "requeue", "timeouts", "node-name"):
        assert after[check]["status"] == "pass", after[check]

    (etc / "hooks/epilog").chmod(0o644)
    (etc / "hooks/prolog").chmod(0o777)
    (etc / "config.toml").write_text("moed = 1")
    broken = diagnosed(ready, **env)
    assert [broken[check]["status"] for check in ("epilog", "prolog", "config")] == ["fail", "warn", "fail"]
    assert (
        broken["epilog"]["fix"] == f"chmod 755 {etc}/hooks/epilog" and "mode" in broken["config"]["message"]
    )


@pytest.fixture
def with_plugin(make_cluster, install, simulated_cuda):
    """A node whose second GPU looks well to NVML, and takes no CUDA context."""
    cluster = make_cluster(nodes=1, hardware="a100-pcie")
    plugstack = install(prefix=cluster.folder / "p")["plugstack_conf"]
    (cluster.folder / "slurm/etc/plugstack.conf").write_text(plugstack + "\n")
    env = simulated_cuda | {
        "SIMULATED_CUDA_TROUBLE": f"{cluster.machines['n1'].node.nvml['1.uuid']} malloc 46"
    }
    exports = "".join(f"export {name}='{value}'\n" for name, value in env.items())
    log = f'echo "$*" >> {cluster.folder}/deep.log\n'
    cluster.command.write_text(cluster.command.read_text().replace("exec ", f"{exports}{log}exec "))
    cluster.tested = lambda: [
        line.partition("--gpus=")[2].split()[0]
        for line in (cluster.folder / "deep.log").read_text().splitlines()
    ]
    (cluster.folder / "deep.log").touch()
    return cluster


def test_a_job_gets_a_deep_check_of_its_own_gpus_only_if_the_site_allows(with_plugin):
    cluster, first = with_plugin, "0000:18:00.0"
    cluster.control("user", "srun", "--gres=gpu:1", "--gpucheck=deep", "true")
    assert cluster.tested() == []
    assert "deep or skip" in cluster.control("user", "srun", "--gpucheck=$(id)", "true", check=False).stderr

    cluster.configure("[jobs]\nallow_deep = true\ndeep_seconds = 0.1\n")
    for command in (
        "srun --gres=gpu:1 --gpucheck=deep true",
        "salloc --gres=gpu:1 --gpucheck=DEEP srun true",
        "srun --gres=gpu:1 --comment=gpucheck=deep true",
        "srun --gres=gpu:1 true",
    ):
        cluster.wait_for_epilogs()
        cluster.control("user", *command.split())
    assert cluster.tested() == [first] * 3 and not cluster.drained("n1")

    job = cluster.submit("--gres=gpu:4", "--gpucheck=deep")
    wait_until(lambda: cluster.reason("n1").startswith("gpucheck: "), "the deep check")
    assert "0000:2a:00.0" in cluster.reason("n1") and cluster.job(job) != "COMPLETED"


def test_a_job_skips_the_checks_only_if_the_site_allows(with_plugin):
    cluster = with_plugin
    cluster.machines["n1"].change(nvml={"1.ecc_unc_volatile": 2})
    cluster.configure('[jobs]\nallow_skip = true\nusers = ["mcuser"]\n')
    cluster.control("user", "srun", "--gpucheck=skip", "true")
    cluster.wait_for_epilogs()
    cluster.control("exec", "scontrol", "update", "nodename=n1", "state=undrain", check=False)
    cluster.configure('[jobs]\nallow_skip = true\nusers = ["someone-else"]\n')
    job = cluster.submit("--gpucheck=skip")
    wait_until(lambda: "reset GPU1" in cluster.job(job, "admin_comment"), "the prolog")
