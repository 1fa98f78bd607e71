"""Each panel's queries, on a real Prometheus that scrapes a real sweeper. Grafana itself is not run."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.support.cluster import BIN, wait_until

pytestmark = [pytest.mark.slurm, pytest.mark.slow]
DASHBOARD = Path(__file__).parents[2] / "etc/grafana-dashboard.json"
PANELS = {panel["title"]: panel for panel in json.loads(DASHBOARD.read_text())["panels"]}
CONFIG = """
[gate]
confirm_interval_seconds = 0
[metrics]
port = 9701
[sweeper]
checks = ["fast"]
interval_seconds = 0.5
"""
# A file server stands in for node_exporter's textfile collector.
SCRAPES = """
global: {scrape_interval: 1s}
scrape_configs:
  - {job_name: sweeper, static_configs: [{targets: ["127.0.0.1:9701"]}]}
  - {job_name: node, metrics_path: /hook.txt, static_configs: [{targets: ["127.0.0.1:9702"]}]}
"""
FETCH = """
import json, sys, urllib.request
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
print(json.dumps([json.load(direct.open(url))["data"]["result"] for url in sys.argv[1:]]))"""


def shown(cluster):
    """By panel, the latest value of each series that has one, under its name in the legend."""
    targets = [(title, target) for title, panel in PANELS.items() for target in panel["targets"]]
    queries = [urlencode({"query": target["expr"].replace("$__range", "1h")}) for _, target in targets]
    urls = [f"http://127.0.0.1:9703/api/v1/query?{query}" for query in queries]
    answers = json.loads(cluster.run(sys.executable, "-c", FETCH, *urls, check=False) or "[]")
    panels = {title: {} for title in PANELS}
    for (title, target), answer in zip(targets, answers, strict=False):
        for series in answer:
            name = target.get("legendFormat", "")
            for label, value in series["metric"].items():
                name = name.replace("{{" + label + "}}", value)
            if series["value"][1] != "NaN":
                panels[title][name] = float(series["value"][1])
    return panels


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")
def test_each_panel_follows_a_node_from_its_drain_to_its_resume(make_cluster):
    cluster = make_cluster(nodes=2, config=CONFIG)
    (cluster.folder / "prometheus.yml").write_text(SCRAPES)
    (cluster.folder / "hook.txt").symlink_to("n1/state/metrics/gpucheck-node-n1.prom")
    for command in (
        [BIN / "gpucheck", "sweep"],
        [sys.executable, "-m", "http.server", "--bind=127.0.0.1", "9702"],
        [
            "prometheus",
            "--config.file=prometheus.yml",
            "--web.listen-address=127.0.0.1:9703",
            "--storage.tsdb.path=data",
        ],
    ):
        cluster.start(*command, stderr=subprocess.DEVNULL)

    def once(title, holds):
        wait_until(lambda: holds(shown(cluster)[title]), f"the panel {title!r}", seconds=90)
        return shown(cluster)

    healthy = once("Tests in the last hour, by verdict", bool)
    once("In service", lambda values: values == {"": 1})
    assert healthy["Drained by gpucheck"] == healthy["Waiting for a repair"] == healthy["Storms"] == {"": 0}
    unexplained = [
        title
        for title, values in healthy.items()
        if not values and "noValue" not in PANELS[title]["fieldConfig"]["defaults"]
    ]
    assert unexplained == []

    cluster.machines["n1"].change(nvml={"1.ecc_unc_volatile": 2})
    cluster.health_check("n1")
    faulty = once("Tests in the last hour, by verdict", lambda values: values["fail"] > 0)
    assert (faulty["In service"], faulty["Drained by gpucheck"]) == ({"": 0.5}, {"": 1})
    assert faulty["Nodes out of service, by cause"] == {"ecc": 1}
    assert faulty["Nodes by their last hook's verdict"]["fail"] == 1

    cluster.machines["n1"].change(nvml={"1.ecc_unc_volatile": 0})
    cluster.gpucheck("release", "n1")
    repaired = once("From drain to resume, over a day", bool)
    print(json.dumps([healthy, faulty, repaired], indent=1))
    assert repaired["Node-hours lost in this period, by cause"]["ecc"] > 0
    assert [title for title in PANELS if not faulty[title] and not repaired[title]] == []
    assert "{{" not in str(faulty) + str(repaired)

    cluster.signal_sweeper("KILL")
    killed = time.time()
    stopped = once("In service", lambda values: not values)
    assert 0 < stopped["Since the last sweep"][""] < time.time() - killed + 60
    assert stopped["Drained by gpucheck"] == {}, "with no sweeper, no panel may say that all is well"
