"""`[commands.NAME]`, with real programs."""

import time

import pytest

from slurm_gpucheck.checks.runner import Runner
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.general import SiteCommand
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.model.snapshot import Snapshot
from slurm_gpucheck.probes import commands
from slurm_gpucheck.setup.doctor_node import diagnose_node


@pytest.mark.parametrize(
    ("script", "keys", "said"),
    [
        ("echo 'DISK WARNING | used=9'; exit 1", {}, "warn mine: DISK WARNING"),
        ("echo no gpfs >&2; exit 1", {"fail_codes": [1]}, "fail mine: no gpfs"),
        ("exit 2", {"fail_codes": [1]}, "unknown mine: exit 2"),
        ("exit 1", {"pass_codes": [1]}, ""),
        ("exit 0", {"pass_codes": [1]}, "fail mine: exit 0"),
        ("no-such-program 2>&-", {"pass_codes": [0]}, "unknown mine: exit 127"),
        ("echo '  state: up'", {"output": ["state: up", "!/down/"]}, ""),
        ("echo state: up >&2", {"output": ["state: up"]}, "fail mine: its output has no line like state: up"),
        ("seq 200000; echo bad", {"output": ["!bad"]}, "fail mine: its output has the line: bad"),
        ("exit 3", {"output": ["up"]}, "unknown mine: exit 3"),
        ("sleep 9", {"timeout_seconds": 0.1}, "unknown mine: no answer in 0.1 s"),
        ("sleep 9", {"timeout_seconds": 0.1, "on_timeout": "fail"}, "fail mine: no answer in 0.1 s"),
        ("echo $A $GPUCHECK_PHASE; exit 2", {"env": {"A": "a"}}, "fail mine: a prolog"),
        ("exit 2", {"phases": ["periodic"]}, ""),
    ],
)
def test_a_commands_verdict(tmp_path, script, keys, said):
    command = SiteCommand({"command": ["sh", "-c", script], "timeout_seconds": 15, **keys})
    findings = commands.start({"mine": command}, "prolog", str(tmp_path))(time.monotonic() + 30)
    assert "".join(f"{finding.status} {finding.message}" for finding in findings) == said


def test_a_command_keeps_a_name_that_a_check_of_the_host_also_has():
    runner = Runner(Config({"commands": {"disk": {"command": ["true"], "mode": "observe"}}}))
    assert runner.modes["disk"] == "observe" and "disk" not in runner.checks
    with pytest.raises(ConfigError, match="no check of the GPUs"):
        Runner(Config({"commands": {"xid": {"command": ["true"]}}}))


def test_doctor_reports_a_command_that_does_not_exist(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUCHECK_STATE_DIR", str(tmp_path))
    tables = {
        "good": {"command": ["true"]},
        "bad": {"command": ["/opt/none/check"]},
        "elsewhere": {"command": ["/opt/none/other"], "hosts": "gpu[1-2]"},
    }
    diagnoses = diagnose_node(Config({"commands": tables}), Snapshot("n1", "inventory"))
    (problem,) = [d for d in diagnoses if d.check == "commands" and d.is_problem]
    assert problem.status == "fail" and "/opt/none/check" in problem.message
