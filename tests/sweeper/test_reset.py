"""The node's side of a GPU reset, on a simulated node with a stand-in for systemctl."""

import subprocess
import sys

import pytest

from tests.support.cluster import wait_until

RESET = (
    "from slurm_gpucheck import config; from slurm_gpucheck.sweeper.remedies.reset import ResetGpus\n"
    "ResetGpus().run(config.load())"
)
SYSTEMCTL = """#!/bin/sh
case $1 in
    is-active) [ $3 = nvidia-dcgm ] || [ $3 = nvidia-fabricmanager ] ;;
    *) echo $1 $3 >> {log} ;;
esac
"""
IN_ORDER = [
    "stop nvidia-dcgm",
    "stop nvidia-fabricmanager",
    "reset",
    "start nvidia-fabricmanager",
    "start nvidia-dcgm",
]


@pytest.fixture
def start_reset(node, tmp_path):
    (log := tmp_path / "log").touch()
    (tmp_path / "systemctl").write_text(SYSTEMCTL.format(log=log))
    (tmp_path / "systemctl").chmod(0o755)
    node.log("NVRM: Xid (PCI:0000:2a:00): 119, pid=1, Timeout waiting for RPC from GSP")
    assert node.check()["action"] == "reset"

    def start(code=0, switch="true"):
        command = f'["sh", "-c", "echo reset >> {log}; exit {code}"]'
        node.configure(f"[sweeper]\nreset = {switch}\nreset_command = {command}\n")
        env = node.environment() | {"PATH": f"{tmp_path}:/usr/bin:/bin"}
        return subprocess.Popen([sys.executable, "-c", RESET], env=env, stderr=subprocess.PIPE, text=True)

    start.steps = lambda: log.read_text().splitlines()
    return start


def test_what_holds_the_gpus_is_stopped_and_started_and_the_fabric_is_awaited(node, start_reset):
    node.change(nvml={"*.fabric_state": 2})
    reset = start_reset()
    wait_until(lambda: start_reset.steps() == IN_ORDER, "the reset")
    with pytest.raises(subprocess.TimeoutExpired):
        reset.wait(1)
    node.repair()
    assert reset.wait(60) == 0 and node.check()["status"] == "pass"


def test_a_failed_reset_starts_the_services_again_and_forgives_nothing(node, start_reset):
    assert "sh failed" in start_reset(code=1).communicate()[1]
    assert start_reset.steps() == IN_ORDER and node.check()["action"] == "reset"


def test_a_node_whose_own_config_forbids_a_reset_gets_none(start_reset):
    assert "not switched on" in start_reset(switch="false").communicate()[1]
    assert start_reset.steps() == []
