"""The hook as a process, with no Slurm to call. tests/sweeper/test_loop.py has it under a real one."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.review.hostile import HOSTILE, assert_plain

NO_SLURM = '[slurm]\nbin_dir = "/nowhere"\n'


@pytest.mark.parametrize("phase", ["prolog", "epilog", "periodic"])
def test_a_healthy_node_is_silent(learnt, phase):
    done = learnt.hook(phase, SLURM_JOB_ID="1", SLURM_JOB_GPUS="0,1")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_many_at_once_lose_no_state(learnt):
    with ThreadPoolExecutor(16) as pool:
        runs = list(pool.map(lambda job: learnt.hook("prolog", SLURM_JOB_ID=str(job)), range(100, 116)))
    assert [(done.returncode, done.stdout) for done in runs] == [(0, "")] * 16
    state = (learnt.state_dir / "nodes/n1/state.json").read_text()
    assert all(f'"{job}":' in state for job in range(100, 116))


def test_a_silent_call_is_a_hung_driver_and_slow_ones_are_not(node):
    node.configure("nvml_silence_seconds = 1\n")
    node.change(nvml={"[0-5].serial": "~0.4:123"})
    assert node.check()["status"] == "pass"
    node.change(nvml={"3.remap_cor": "hang"})
    assert "reboot GPU3 driver hung in nvmlDeviceGetRemappedRows (0000:5d:00.0)" in node.check()["reason"]


def test_a_fault_that_cannot_be_drained_lets_the_job_run(node):
    node.configure(NO_SLURM)
    node.change(nvml={"1.remap_failed": 1})
    done = node.hook("prolog")
    assert done.returncode == 0 and "row remap failed" in done.stdout and "unknown:" in done.stdout


def test_a_bad_config_is_named_and_fails_nothing(node):
    node.configure("debounse = 2\n")
    done = node.hook("prolog")
    assert done.returncode == 0
    assert f"{node.config}: unknown key 'gate.debounse'; did you mean 'debounce'?" in done.stdout


def test_a_process_name_stays_text(node):
    node.configure(NO_SLURM)
    node.start_process(0, 5000, HOSTILE[32:])
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0"}
    for done in (node.hook("prolog", **job), node.gpucheck("check", "--phase=prolog", **job)):
        assert "is held by pid 5000" in done.stdout
        assert_plain(done.stdout)


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("exit 0", "pass"),
        ("exit 1", "warn"),
        ("exit 2", "fail"),
        ("exit 3", "unknown"),
        ("sleep 60", "unknown"),
        ("head -c 9999999 /dev/zero; exit 2", "fail"),
        ("sleep 3 & exit 2", "fail"),
    ],
)
def test_a_sites_command_is_read_as_nagios_does(node, script, status):
    node.configure(f'[commands.bmc]\ncommand = ["sh", "-c", "{script}"]\ntimeout_seconds = 1\n')
    assert node.check()["status"] == status


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("yield fail(node.gpus[0], 'is not ours', Action.INSPECT)", "fail"),
        ("yield from ()", "pass"),
        ("raise KeyError", "unknown"),
        ("__import__('time').sleep(60)", "unknown"),
    ],
)
def test_a_sites_check_comes_through_an_entry_point(node, tmp_path, body, status):
    (info := tmp_path / "site_checks-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: site-checks\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[slurm_gpucheck.checks]\nours = site_checks\n")
    source = f"""
        from slurm_gpucheck.checks import Action, check, fail

        @check("ours")
        def ours(node, profile):
            {body}
    """
    (tmp_path / "site_checks.py").write_text(textwrap.dedent(source))
    assert node.check(PYTHONPATH=str(tmp_path))["status"] == status
