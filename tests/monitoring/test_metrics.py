import json
import os
import re
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from slurm_gpucheck.config import Config
from slurm_gpucheck.hook.textfile import write_textfile
from slurm_gpucheck.model.results import Action, Finding, Report, Status
from slurm_gpucheck.monitoring.metrics import Metrics
from slurm_gpucheck.monitoring.monitor import Monitor
from slurm_gpucheck.slurm.model import Node
from tests.review.hostile import HOSTILE, assert_plain

ALERTS = Path(__file__).parents[2] / "etc/alerts.yml"
DRAINED, IDLE = frozenset({"idle", "drain"}), frozenset({"idle"})
FLEET = [
    Node("n1", DRAINED, "gpucheck: rma GPU1 row remap failed [row-remap]"),
    Node("n2", DRAINED, "gpucheck: reboot GPU0 Xid 79 [xid]"),
    Node("n3", DRAINED, "gpucheck: reboot GPU3 Xid 79 [xid]"),
    Node("n4", DRAINED, HOSTILE),
    Node("n5", IDLE, "gpucheck: reset a stale reason [ecc]"),
    Node("n6", IDLE, comment="gpucheck: (breaker) recheck mlx5_0 is DOWN [port-state]"),
]
FAULT = Report("n1", (Finding("mounts", Status.FAIL, "hung", Action.CONFIG, HOSTILE),) * 2)


def samples(text, name):
    """One metric's values, by its label values in the order of their names."""
    everything = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {tuple(v for _, v in sorted(s.labels.items())): s.value for s in everything if s.name == name}


@pytest.fixture
def sweeper_text(state_dir):
    monitor = Monitor(Config())
    monitor.observe(FLEET, storms=["port-state"])
    monitor.swept(Status.PASS, 42)
    monitor.resumed("n5", "ecc", 200)
    monitor.close()
    return (state_dir / "metrics/gpucheck-sweeper.prom").read_text()


@pytest.fixture
def hook_text(state_dir):
    write_textfile(Config(), FAULT, "prolog", 0.08)
    return (state_dir / "metrics/gpucheck-node-n1.prom").read_text()


def test_the_sweeper_counts_nodes_by_cause(sweeper_text):
    assert samples(sweeper_text, "gpucheck_drained_nodes") == {
        ("row-remap", "rma"): 1,
        ("xid", "reboot"): 2,
        ("other", "other"): 1,
    }
    assert samples(sweeper_text, "gpucheck_withheld_nodes") == {("port-state", "breaker"): 1}
    assert samples(sweeper_text, "gpucheck_storm") == {("port-state",): 1}
    assert samples(sweeper_text, "gpucheck_sweeps_total")["pass",] == 1
    assert samples(sweeper_text, "gpucheck_time_to_resume_seconds_sum") == {(): 200}


def test_no_free_text_becomes_a_label():
    reasons = [
        "gpucheck: held by root: see [INC-4711]",
        "gpucheck: released by root [ticket-12]",
        "gpucheck: testing [ticket-13]",
        "gpucheck: whatever someone typed [here]",
        "gpucheck: rma typed by hand [Ask/Bob]",
        "gpucheck: held it keeps coming back [memory]",
        "gpucheck: inspect too warm [a-check-that-only-nodes-have]",
    ]
    nodes = [Node(f"n{number}", DRAINED, reason) for number, reason in enumerate(reasons)]
    metrics = Metrics()
    metrics.observe([*nodes, Node("m", IDLE, comment="gpucheck: (mine) held x [Y]")], False, (), 0)
    text = generate_latest(metrics.registry).decode()
    assert set(samples(text, "gpucheck_drained_nodes")) == {
        ("held", "held"),
        ("released", "released"),
        ("testing", "testing"),
        ("other", "other"),
        ("rma", "rma"),
        ("memory", "held"),
        ("a-check-that-only-nodes-have", "inspect"),
    }
    assert set(samples(text, "gpucheck_withheld_nodes")) == {("other", "other")}


def test_node_hours_grow_only_while_nodes_are_out():
    metrics = Metrics()
    for nodes, now in ((FLEET, 100), (FLEET[:2], 1900), ([], 5500), ([], 9000)):
        metrics.observe(nodes, False, (), now)
    assert metrics.registry.get_sample_value("gpucheck_drained_node_seconds_total", {"cause": "xid"}) == 7200


def test_a_hooks_file_keeps_users_text_inside_its_label(hook_text):
    assert_plain(hook_text)
    [(action, check, device, node, status)] = samples(hook_text, "gpucheck_hook_finding")
    assert (action, check, node, status) == ("config", "mounts", "n1", "fail")
    assert "\"'\\nFORGED" in device
    assert [key for key, value in samples(hook_text, "gpucheck_hook_status").items() if value] == [
        ("n1", "fail")
    ]


def test_a_hooks_file_is_readable_under_a_strict_umask(state_dir):
    before = os.umask(0o077)
    try:
        write_textfile(Config(), Report("n1"), "epilog", 0.1)
    finally:
        os.umask(before)
    [file] = (state_dir / "metrics").iterdir()
    assert file.stat().st_mode & 0o004
    assert file.parent.stat().st_mode & 0o001


def test_the_hooks_writer_imports_no_prometheus():
    code = "import sys, slurm_gpucheck.hook.textfile; sys.exit('prometheus_client' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_unwritable_folder_or_a_bug_is_only_logged(tmp_path, capsys, caplog):
    (tmp_path / "file").touch()
    config = Config({"metrics": {"textfile_dir": f"{tmp_path}/file/metrics"}})
    write_textfile(config, FAULT, "prolog", 0.1)
    monitor = Monitor(config)
    monitor.observe(FLEET)
    monitor.observe([None])
    monitor.close()
    assert "metrics not written" in capsys.readouterr().err
    assert caplog.text.count("metrics not written") == 1
    assert "the sweeper goes on" in caplog.text


def test_metrics_are_served_once_the_port_is_free(caplog):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        config = Config({"metrics": {"port": port}})
        monitor = Monitor(config)
    assert "metrics are not served" in caplog.text
    monitor.reconfigure(config)
    monitor.observe(FLEET)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/metrics") as answer:
        assert samples(answer.read().decode(), "gpucheck_nodes") == {(): 6}
    monitor.close()


def test_alerts_use_only_metrics_that_exist(sweeper_text, hook_text):
    rules = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
    used = {name for rule in rules for name in re.findall(r"gpucheck_\w+", rule["expr"])}
    assert used
    assert [name for name in used if not samples(sweeper_text + hook_text, name)] == []


def test_the_dashboard_has_valid_queries_of_metrics_that_exist(promtool, sweeper_text, hook_text, tmp_path):
    panels = json.loads(ALERTS.with_name("grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__range", "1d") for panel in panels for target in panel["targets"]]
    used = {name for query in queries for name in re.findall(r"gpucheck_\w+", query)}
    assert [name for name in used if not samples(sweeper_text + hook_text, name)] == []
    rules = [{"record": f"panel{number}", "expr": query} for number, query in enumerate(queries)]
    (path := tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", path)


def test_prometheus_accepts_both_files(promtool, sweeper_text, hook_text):
    promtool("check", "metrics", text=sweeper_text)
    promtool("check", "metrics", text=hook_text)
