"""Each alert rule, evaluated by Prometheus itself: it fires on its fault, and none fires without one."""

import yaml

from tests.monitoring.test_metrics import ALERTS

HEARTBEAT = "gpucheck_sweeper_last_pass_timestamp_seconds"
MINUTES = 800
HEALTHY = {
    HEARTBEAT: "0+60",
    "gpucheck_nodes": "100+0",
    "gpucheck_paused": "0+0",
    'gpucheck_drained_nodes{cause="xid",state="reboot"}': "2+0",
    'gpucheck_drained_nodes{cause="other",state="other"}': "40+0",
    'gpucheck_withheld_nodes{cause="acs",why="observe"}': "9+0",
    'gpucheck_sweeps_total{status="pass"}': "0+1",
    'gpucheck_sweeps_total{status="unknown"}': "1+0",
    'gpucheck_notifications_total{result="failed"}': "1+0",
    'gpucheck_hook_status{node="n1",status="unknown"}': "0+0",
    'gpucheck_hook_duration_seconds{node="n1",phase="prolog"}': "0.1+0",
}
FAULTS = {
    "GpucheckSweeperStalled": {HEARTBEAT: "0+0"},
    "GpucheckSweeperAbsent": {HEARTBEAT: None},
    "GpucheckStorm": {'gpucheck_storm{cause="port-state"}': "1+0"},
    "GpucheckManyNodesOut": {'gpucheck_drained_nodes{cause="ecc",state="reset"}': "4+0"},
    "GpucheckNodesNeedAPerson": {'gpucheck_nodes_needing_repair{cause="sram"}': "1+0"},
    "GpucheckFaultsWithheld": {'gpucheck_withheld_nodes{cause="ecc",why="silenced"}': "1+0"},
    "GpucheckPausedForLong": {"gpucheck_paused": "1+0"},
    "GpucheckSweepsWithoutVerdict": {'gpucheck_sweeps_total{status="unknown"}': "0+0.1"},
    "GpucheckNotificationsLost": {'gpucheck_notifications_total{result="failed"}': "0+0.1"},
    "GpucheckHookBlind": {'gpucheck_hook_status{node="n1",status="unknown"}': "1+0"},
    "GpucheckHookSlow": {'gpucheck_hook_duration_seconds{node="n1",phase="prolog"}': "9+0"},
}


def case(changes, firing):
    series = {name: values for name, values in (HEALTHY | changes).items() if values}
    return {
        "interval": "1m",
        "input_series": [
            {"series": name, "values": f"{values}x{MINUTES}"} for name, values in series.items()
        ],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": f"{MINUTES}m",
                "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing],
            }
        ],
    }


def test_every_rule_has_a_fault():
    groups = yaml.safe_load(ALERTS.read_text())["groups"]
    assert {rule["alert"] for group in groups for rule in group["rules"]} == set(FAULTS)


def test_each_rule_fires_on_its_fault_alone(promtool, tmp_path):
    cases = [case({}, []), *(case(changes, [name]) for name, changes in FAULTS.items())]
    suite = tmp_path / "suite.yml"
    suite.write_text(
        yaml.safe_dump({"rule_files": [str(ALERTS)], "evaluation_interval": "5m", "tests": cases})
    )
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", suite)
