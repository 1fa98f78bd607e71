"""What takes more than one reading: latches, windows, debouncing, the boot's grace and jobs."""

import json
import os

import pytest

from slurm_gpucheck.node import latches

PORT = "sys/class/infiniband/mlx5_3/ports/1"
XID = "NVRM: Xid (PCI:0000:2a:00): {}, pid=7, name=python3, something"
JOB = {"SLURM_JOB_ID": "42", "SLURM_JOB_GPUS": "1"}


def test_a_fatal_xid_stays_until_a_reboot_or_a_repair(node):
    for cure in (node.reboot, lambda: node.gpucheck("check", "--clear")):
        node.log(XID.format(79))
        assert [node.check()["status"] for _ in range(2)] == ["fail", "fail"]
        cure()
        assert node.check()["status"] == "pass"


@pytest.mark.parametrize("a_hook_ran", [False, True])
def test_a_reset_forgives_only_what_came_before_it(node, monkeypatch, a_hook_ran):
    for name, value in node.environment().items():
        monkeypatch.setenv(name, value)
    node.log(XID.format(95))
    node.check()
    mark = latches.mark()
    node.log(XID.format(79))
    if a_hook_ran:
        node.check()
    latches.clear(up_to=mark)
    (finding,) = node.check()["findings"]
    assert "Xid 79" in finding["message"]


def test_a_fault_survives_a_flood_that_overwrites_it(node):
    node.log(XID.format(48), *[XID.format(13)] * 20_000)
    assert "20,000 times" in json.dumps(node.check())
    node.change(files={"dev/kmsg": "6,90000,1,-;all else is overwritten"})
    assert "Xid 48" in node.check()["reason"]
    assert (node.state_dir / "nodes/n1/state.json").stat().st_size < 20_000


def test_an_applications_xid_warns_once_and_names_the_job(node):
    node.check("prolog", **JOB)
    node.log(XID.format(31))
    report = node.check("epilog", **JOB)
    assert report["status"] == "warn" and report["findings"][0]["job"] == "42"
    assert node.check()["status"] == "pass"


def test_a_site_can_overrule_the_xid_table(node):
    node.configure('[xid]\n79 = "warn"\n13 = "reset"\n')
    node.log(XID.format(79), XID.format(13))
    assert [finding["status"] for finding in node.check()["findings"]] == ["warn", "fail"]


def test_counters_count_by_their_rise_within_the_window(learnt):
    def after(seconds, count):
        learnt.wait(seconds)
        learnt.change(files={f"{PORT}/counters/symbol_error": count})
        return learnt.check()["status"]

    old, reset, slow, burst, over = (0, 60_000), (60, 0), (86400, 500), (60, 700), (7200, 700)
    assert [after(*step) for step in (old, reset, slow, burst, over)] == ["pass"] * 3 + ["fail", "pass"]


def test_heat_fails_only_in_three_checks_in_a_row(node):
    def status(reasons):
        node.change(nvml={"1.clock_reasons": reasons})
        return node.check()["status"]

    assert list(map(status, [0x40, 0x40, 0, 0x40, 0x40, 0x40])) == "warn warn pass warn warn fail".split()


def test_a_port_that_comes_back_within_the_check_only_warns(learnt):
    learnt.change(files={f"{PORT}/state": "1: DOWN"})
    mend = f"sleep 0.3; echo '4: ACTIVE' >{learnt.root / PORT}/state"
    learnt.configure(f'[commands.mend]\ncommand = ["sh", "-c", "{mend}"]\n')
    assert "only for a moment" in learnt.check()["reason"]


def test_after_a_boot_links_get_time_and_broken_gpus_do_not(learnt):
    learnt.reboot(uptime=30)
    learnt.change(files={f"{PORT}/state": "2: INIT"})
    assert learnt.check()["status"] == "unknown"
    learnt.change(nvml={"1.remap_failed": 1})
    assert [f["check"] for f in learnt.check()["findings"] if f["status"] == "fail"] == ["row-remap"]
    learnt.wait(300)
    assert [f["status"] for f in learnt.check()["findings"]] == ["fail", "fail"]


@pytest.mark.parametrize(("mode", "status"), [("enforce", "fail"), ("Observe", "warn"), ("off", "pass")])
def test_each_check_has_a_mode(node, mode, status):
    node.configure(f'[checks.ecc]\nmode = "{mode}"\n')
    node.change(nvml={"1.ecc_unc_volatile": 1})
    assert node.check()["status"] == status


def test_the_epilog_tells_what_changed_during_the_job(node):
    node.change(nvml={"1.ecc_cor_volatile": 10})
    node.check("prolog", **JOB)
    node.change(nvml={"1.ecc_cor_volatile": 13, "1.remap_pending": 1})
    findings = {finding["check"]: finding for finding in node.check("epilog", **JOB)["findings"]}
    assert findings["job-changes"]["message"] == "during job 42: 0000:2a:00.0 ecc_corrected +3"
    assert findings["row-remap"]["job"] == "42"


@pytest.mark.parametrize(
    ("gpu", "process", "status"),
    [
        (1, ("python3", 1001, "/user.slice"), "fail"),
        (2, ("python3", 1001, "/user.slice"), "pass"),
        (1, ("nv-hostengine", 0, "/system.slice/nvidia-dcgm.service"), "pass"),
        (1, ("nv-hostengine", 1001, "/user.slice"), "fail"),
        (1, ("python3", 1001, "/system.slice/slurmstepd.scope/job_40/step_0"), "fail"),
        (1, ("python3", 1001, "/system.slice/slurmstepd.scope/job_41/step_0"), "pass"),
    ],
    ids=["stray", "on another GPU", "daemon", "a daemon's name", "of an ended job", "of a live job"],
)
def test_leftover_processes(node, gpu, process, status):
    node.node.process(10, "slurmd")
    node.node.process(11, "slurmstepd: [41.0]")
    node.start_process(gpu, 5000, *process)
    assert node.check("prolog", **JOB)["status"] == status


@pytest.mark.parametrize("damage", ["", "{", "[]", '{"version": 1, "host_lists": 3}', "\0" * 100])
def test_damaged_state_heals_and_loses_no_fault(node, damage):
    node.log(XID.format(79))
    node.check()
    (node.state_dir / "nodes/n1/state.json").write_text(damage)
    assert [(f["check"], f["status"]) for f in node.check()["findings"]] == [
        ("xid", "fail"),
        ("node-state", "warn"),
    ]
    assert len(node.check()["findings"]) == 1


def test_a_newer_releases_state_is_left_as_it_is(node):
    node.check()
    (state := node.state_dir / "nodes/n1/state.json").write_text('{"version": 99}')
    assert node.check()["status"] == "unknown" and state.read_text() == '{"version": 99}'


@pytest.mark.skipif(os.geteuid(), reason="mounting a small disk needs root")
def test_a_full_disk_neither_drains_nor_crashes(node):
    fill = f"mount -t tmpfs -o size=4k none {node.state_dir}; cat /dev/zero >{node.state_dir}/x; "
    done = node.hook("prolog", before=["unshare", "--mount", "sh", "-c", fill + 'exec "$@"', "sh"])
    assert done.returncode == 0 and "warn" in done.stdout and "No space left" in done.stdout
