"""The installed wheel under real systemd, device cgroups, Soft-RoCE and PCIe. Only the GPU is simulated."""

import pytest

pytestmark = pytest.mark.timeout(3600)
GPU = "0000:03:00.0"


def findings(report, check):
    return [finding for finding in report["findings"] if finding["check"] == check]


def assert_sweeper_never_restarted(cluster):
    shown = cluster.n1.run("systemctl show gpucheck-sweeper -p ActiveState -p NRestarts").stdout
    assert sorted(shown.split()) == ["ActiveState=active", "NRestarts=0"]


def test_the_installation_passes_doctor_on_each_host(cluster):
    assert_sweeper_never_restarted(cluster)
    for guest in cluster.guests:
        done = guest.run("gpucheck doctor", check=False)
        assert done.returncode in (0, 1), done.stdout + done.stderr


def test_a_gpu_that_the_cgroup_hides_is_neither_a_fault_nor_a_pass(cluster):
    def check_in_a_job(options):
        done = cluster.n1.run(f"srun --nodelist=n2 {options} gpucheck deep --checks=fast", check=False)
        return done.returncode, done.stdout + done.stderr

    code, output = check_in_a_job("--gres=gpu:1")
    assert code == 0, output
    code, output = check_in_a_job("--gres=none")
    assert code == 3, output
    cluster.wait_until(lambda: cluster.in_service("n2"), "the epilog")


def test_configcheck_reads_the_gpus_through_the_cgroup(cluster):
    nodes = cluster.gpucheck("configcheck")["nodes"]
    assert [(node["facts"] or {}).get("gpu_count") for node in nodes] == ["1", "1"], nodes


@pytest.mark.parametrize("profile", ["none", "learnt"])
def test_a_port_that_goes_down_drains_its_node_until_perftest_passes(cluster, profile):
    if profile == "learnt":
        cluster.learn_profile()
    cluster.run_job("n2")
    began = cluster.now()

    cluster.n2.set_link("fabric", up=False)
    cluster.wait_until(lambda: "state DOWN" in cluster.n2.run("rdma link").stdout, "the port to go down")
    job = cluster.submit("n2")
    cluster.wait_for_log("n2 tested: fail", began)
    cluster.wait_until(lambda: "rxe0" in cluster.reason("n2"), "the verdict in the node's reason")
    assert cluster.reason("n2").endswith("[port-state]")
    assert cluster.job_state(job) == "PENDING"

    cluster.n2.set_link("fabric", up=True)
    cluster.wait_until(lambda: cluster.job_state(job) == "COMPLETED", "the waiting job")
    history = cluster.history("n2", began)
    assert "resumed" in [event["kind"] for event in history["events"]]
    assert any(m["check"] == "rdma" and m["value"] > 0 for m in history["measurements"]), history
    assert cluster.in_service("n1")
    assert_sweeper_never_restarted(cluster)


def test_a_pcie_error_that_is_not_fatal_only_warns(cluster):
    assert not findings(cluster.gpucheck("check", on=cluster.n2), "aer")
    cluster.n2.inject_pcie_error("gpu", "nonfatal")
    seen = findings(cluster.gpucheck("check", on=cluster.n2), "aer")
    assert {(finding["status"], finding["device"]) for finding in seen} == {("warn", GPU)}
    cluster.run_job("n2")


def test_a_fatal_pcie_error_leads_to_a_reboot_and_a_resume(cluster):
    cluster.install_simulated_cupy()  # after a GPU's fault, the GPU tests must run
    cluster.allow_reboots()
    began, first_boot = cluster.now(), cluster.n2.boot_id()
    cluster.n2.inject_pcie_error("gpu", "fatal")
    job = cluster.submit("n2")
    cluster.wait_until(lambda: cluster.job_state(job) == "COMPLETED", "the waiting job")

    assert cluster.n2.boot_id() != first_boot
    history = cluster.history("n2", began)
    assert "memory" in {measurement["check"] for measurement in history["measurements"]}
    events = history["events"]
    story = [(event["kind"], event["check"]) for event in events if event["kind"] in ("drained", "remedy")]
    assert story == [("drained", "aer"), ("remedy", "aer")]
    assert [event["kind"] for event in events if event["kind"] in ("passed", "resumed")] == [
        "passed",
        "resumed",
    ]
    assert_sweeper_never_restarted(cluster)


def test_a_systemd_unit_that_must_run_is_seen_to_stop(cluster):
    config = "/root/unit.toml"  # of its own, so that no hook drains for it
    cluster.n2.append(config, "[gate]\nboot_grace_seconds = 0")  # the test before this one rebooted n2
    cluster.n2.append(config, '[[host.unit]]\nname = "sleeper"')
    cluster.n2.run("systemd-run --unit=sleeper sleep infinity")
    assert not findings(cluster.gpucheck(f"--config {config} check", on=cluster.n2), "host-unit")
    cluster.n2.run("systemctl stop sleeper")
    seen = findings(cluster.gpucheck(f"--config {config} check", on=cluster.n2), "host-unit")
    assert [finding["status"] for finding in seen] == ["fail"]


def test_a_drive_that_leaves_the_bus_drains_its_node(cluster):
    """It comes last, as the drive does not come back."""
    report = cluster.gpucheck("check", on=cluster.n2)
    assert not findings(report, "nvme-drive") + findings(report, "nvme-smart")
    cluster.n2.remove("nvme")
    cluster.wait_until(lambda: not cluster.n2.run("ls /sys/class/nvme").stdout, "the drive to go")
    cluster.submit("n2")
    cluster.wait_until(lambda: cluster.reason("n2").startswith("gpucheck: "), "the drain")
    assert cluster.reason("n2").startswith("gpucheck: inspect nvme0 drive has gone")
