"""Modes, settings and silences for some nodes, and what the hooks cost."""

import json

import pytest

from slurm_gpucheck import api
from slurm_gpucheck.config import Config, toml
from slurm_gpucheck.config.by_node import NodeConfigs
from slurm_gpucheck.model.errors import ConfigError

RACKS = """
mode = "observe"
[checks.xid]
mode = "enforce"
[checks.Pcie_Replays]
warn_count = 7
[commands.my-disk]
command = ["true"]
[nodes.pilot]
hosts = "n[1-4]"
mode = "enforce"
checks.pcie-replays.fail_count = 9
[nodes.odd]
hosts = "n[4-5]"
checks.xid.mode = "off"
commands.my_disk.mode = "observe"
"""
ECC = {"1.ecc_unc_volatile": 2}


def test_a_checks_own_mode_beats_its_nodes_and_a_later_group_an_earlier():
    configs = NodeConfigs(Config(toml.parse(RACKS)))
    enforced = {
        node: [check for check in ("xid", "ecc", "my-disk") if configs.enforces(node, check)]
        for node in ("n1", "n4", "n5", "n9")
    }
    assert enforced == {"n1": ["xid", "ecc", "my-disk"], "n4": ["ecc"], "n5": [], "n9": ["xid"]}


def test_checks_shows_a_nodes_own_modes_and_thresholds():
    def shown(node):
        listed = api.checks(node=node, config=Config(toml.parse(RACKS))).checks
        return {entry.name: entry for entry in listed}

    assert shown("n1")["pcie-replays"].thresholds == {"warn_count": 7, "fail_count": 9}
    assert shown("n9")["pcie-replays"].thresholds["fail_count"] != 9
    assert (shown("n9")["xid"].mode, shown("n9")["ecc"].mode) == ("enforce", "observe")


@pytest.mark.parametrize(
    "group, said",
    [
        ('mode = "enforce"', "nodes.a.hosts is missing"),
        ('hosts = "n[1-"', "nodes.a.hosts: bad host list"),
        ('hosts = "n1"\nmode = "of"', "nodes.a.mode cannot be"),
        ('hosts = "n1"\nchecks.xidd.mode = "off"', r"\[nodes.a\].*did you mean 'xid'"),
        ('hosts = "n1"\ncommands.new.command = ["true"]', r"declare it as \[commands.new\]"),
    ],
)
def test_a_bad_group_is_named(tmp_path, group, said):
    (path := tmp_path / "config.toml").write_text(f"[nodes.a]\n{group}\n")
    with pytest.raises(ConfigError, match=said):
        api.validate(path)


def test_a_healthy_hook_expands_no_host_list(node):
    node.configure('[nodes.rack]\nhosts = "n[1-4]"\nchecks.ecc.mode = "off"\n')
    node.change(nvml=ECC)
    node.hook("prolog")
    imports = "import sys; from slurm_gpucheck.hook import last_good_config as kept"
    tables, modules = node.evaluate(imports, "[kept.load()[0].tables, list(sys.modules)]")
    assert node.hook("prolog").stdout == "" and tables["checks"] == {"ecc": {"mode": "off"}}
    assert "ClusterShell" not in modules and "slurm_gpucheck.config.by_node" not in modules
    assert node.check()["status"] == "pass" and node.check(SLURMD_NODENAME="n5")["status"] == "fail"


@pytest.mark.slurm
def test_hooks_and_the_sweeper_act_by_each_nodes_mode(site):
    cluster = site('idle_test_hours = 1\n[nodes.pilot]\nhosts = "n[1-2]"\nmode = "enforce"\n', nodes=4)
    cluster.config.write_text(
        f'mode = "observe"\n{cluster.config.read_text()}[checks.xid]\nmode = "enforce"\n'
    )
    for machine in cluster.machines.values():
        machine.change(nvml=ECC)
    assert "drained:" in cluster.health_check("n1") and "observe: would" in cluster.health_check("n3")
    cluster.machines["n3"].log("NVRM: Xid (PCI:0000:2a:00): 79, pid=1, GPU has fallen off the bus.")
    assert "drained:" in cluster.health_check("n3") and cluster.reason("n3").endswith(
        "bus (0000:2a:00.0) [xid]"
    )
    assert {("n2", "failed"), ("n4", "failed")} <= set(cluster.sweep())
    assert cluster.drained("n2") and not cluster.drained("n4")
    status = cluster.gpucheck("status").stdout
    assert "enforce on n[1-2]" in status and "observe on n[3-4], so only xid can drain" in status
    modes = cluster.doctor("--no-job")["mode"]["message"]
    assert modes == "enforce on n[1-2]; observe on n[3-4], but enforce for xid"

    times = json.loads(cluster.gpucheck("hook-times", "--json").stdout)
    (periodic,) = times["phases"]
    assert (periodic["phase"], periodic["runs"]) == ("periodic", 3)
    assert 0.01 < periodic["p50_seconds"] <= periodic["p99_seconds"] == periodic["max_seconds"] < 30
    assert times["status"] == "unknown" and sorted(times["not_known"]) == ["n2", "n4"]


@pytest.mark.slurm
def test_a_silence_for_some_nodes_leaves_the_others_gated(site):
    cluster = site(nodes=3)
    for machine in cluster.machines.values():
        machine.change(nvml=ECC)
    done = cluster.gpucheck("silence", "ec?", "row-*,xid", "--nodes=n[1-2]", "--for=1h", "--json")
    assert {"ecc", "row-remap", "xid"} <= set(json.loads(done.stdout)["checks"])
    assert "gpucheck-override" not in cluster.run("scontrol", "show", "res"), "release 0.1 would read that"
    assert "silenced: would" in cluster.health_check("n1") and "drained:" in cluster.health_check("n3")
    assert cluster.gpucheck("silence", "ecc", "--nodes=n1", "--lift").returncode == 0
    assert "drained:" in cluster.health_check("n1") and "silenced: would" in cluster.health_check("n2")
    assert "ecc is SILENCED on n2 until" in cluster.gpucheck("status").stdout
    for bad in (["nothing*", "--for=1h"], ["ecc", "--nodes=", "--for=1h"], ["ecc", "--nodes=n3", "--lift"]):
        assert cluster.gpucheck("silence", *bad).returncode == 3
    assert cluster.gpucheck("silence", "*", "--lift").returncode == 0
    assert "gpucheck-" not in cluster.run("scontrol", "show", "res")
