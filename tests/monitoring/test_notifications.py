import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from slurm_gpucheck.config import Config
from slurm_gpucheck.model.errors import ConfigError
from slurm_gpucheck.monitoring import notifier
from slurm_gpucheck.monitoring.monitor import Monitor
from tests.review.hostile import HOSTILE, assert_plain
from tests.support.cluster import wait_until

NEVER = 3600  # with this grouping, only close() sends


class Webhook(ThreadingHTTPServer):
    """Answers with each of `codes`, then 200, and only while `open` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/services/SECRET"
        self.bodies, self.codes, self.open = [], [], threading.Event()
        self.open.set()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.open.wait()
        self.send_response(self.server.codes.pop(0) if self.server.codes else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def webhook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.open.set()
        server.shutdown()


def monitor_with(**notify):
    return Monitor(Config({"notify": {"group_seconds": NEVER} | notify}))


def facts(body):
    return [line.partition(". Next: ")[0] for line in body["text"].splitlines()[1:]]


def test_a_storm_is_one_message(webhook):
    monitor = monitor_with(webhook=webhook.url)
    for number in range(1, 33):
        monitor.notify("drained", [f"n{number}"], "port-state", "mlx5_0 is DOWN")
        if number >= 4:
            monitor.notify("storm", [f"n{n}" for n in range(1, 5)], "port-state", "4 nodes in 5 min")
    monitor.close()
    [body] = webhook.bodies
    assert facts(body) == ["Storm, hooks have stopped draining [port-state]: n[1-4] (4) - 4 nodes in 5 min"]


def test_a_storm_hides_only_its_own_check_and_only_while_it_lasts(webhook):
    monitor = monitor_with(webhook=webhook.url, group_seconds=0)
    monitor.notify("storm", ["n1"], "port-state")
    wait_until(lambda: webhook.bodies, "the alarm")
    monitor.notify("drained", ["n2"], "port-state")
    monitor.notify("drained", ["n3"], "ecc")
    monitor.notify("storm-over", check="port-state")
    monitor.notify("drained", ["n4"], "port-state")
    monitor.close()
    lines = [line for body in webhook.bodies[1:] for line in facts(body)]
    assert lines == ["Drained [ecc]: n3 (1)", "Drained [port-state]: n4 (1)"]


def test_events_are_grouped_by_cause_most_urgent_first(webhook):
    monitor = monitor_with(webhook=webhook.url)
    monitor.notify("drained", ["n1"], "xid", "Xid 79")
    monitor.notify("drained", ["n2"], "xid", "Xid 48")
    monitor.notify("held", ["n9"], "row-remap")
    monitor.resumed("n5", "ecc", 60)
    monitor.close()
    assert facts(webhook.bodies[0]) == [
        "Held for a person [row-remap]: n9 (1)",
        "Drained [xid]: n[1-2] (2) - Xid 79, and others",
    ]


def test_a_steady_trickle_does_not_put_the_message_off(webhook):
    monitor = monitor_with(webhook=webhook.url, group_seconds=0.2)
    wait_until(lambda: monitor.notify("drained", ["n1"], "xid") or webhook.bodies, "a message")
    monitor.close()


def test_users_text_is_no_markup_and_no_mention(webhook):
    monitor = monitor_with(webhook=webhook.url)
    monitor.notify("drained", ["n1"], "leftover-process", f"<!channel> @all <@U1> {HOSTILE}")
    monitor.close()
    [body] = webhook.bodies
    assert body["mrkdwn"] is False
    assert not set("<>@") & set(body["text"])
    assert len(body["text"].splitlines()) == 2
    assert_plain(body["text"])


def test_a_command_gets_the_message_as_input_never_as_words(tmp_path):
    output = tmp_path / "got"
    script = "import sys; open(sys.argv[1], 'w').write(repr(sys.argv[2:]) + sys.stdin.read())"
    monitor = monitor_with(
        command=[sys.executable, "-c", script, str(output), "$HOME;"], command_input="json"
    )
    monitor.notify("held", ["n1"], "xid", HOSTILE)
    monitor.close()
    got = json.loads(output.read_text().removeprefix("['$HOME;']"))
    assert (
        got["events"][0].items() >= {"kind": "held", "nodes": ["n1"], "check": "xid", "text": HOSTILE}.items()
    )


def test_a_hung_webhook_does_not_hold_up_the_caller(webhook):
    webhook.open.clear()
    monitor = monitor_with(webhook=webhook.url, group_seconds=0, timeout_seconds=60)
    monitor.notify("held", ["n1"])
    wait_until(lambda: webhook.bodies, "the first message")
    monitor.notify("held", ["n2"])
    monitor.observe([])
    assert len(webhook.bodies) == 1
    webhook.open.set()
    monitor.close()
    assert "n2" in webhook.bodies[1]["text"]


def test_only_the_channel_that_failed_is_retried(webhook, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(notifier, "RETRY_SECONDS", (0, 0))
    webhook.codes = [500, 429]
    secret = tmp_path / "url"
    secret.write_bytes(b"\xef\xbb\xbf" + webhook.url.encode() + b"\r\n")
    copies = tmp_path / "copies"
    monitor = monitor_with(webhook_file=str(secret), command=["tee", "-a", str(copies)], group_seconds=0)
    monitor.notify("held", ["n1"])
    wait_until(lambda: len(webhook.bodies) == 3, "the third try")
    monitor.close()
    assert copies.read_text().count("Held") == 1
    assert "HTTP 500" in caplog.text
    assert "SECRET" not in caplog.text


def test_a_lost_message_is_logged_and_counted(state_dir, caplog, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monitor = monitor_with(webhook=f"http://127.0.0.1:{deaf.getsockname()[1]}/", command=["/no/such"])
        monitor.observe([])
        monitor.notify("held", ["n1"])
        monitor.close()
    assert "gave up on a notification" in caplog.text
    metrics = (state_dir / "metrics/gpucheck-sweeper.prom").read_text()
    assert 'gpucheck_notifications_total{result="failed"} 2.0' in metrics


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"webhook": "hooks.example/x"}, "must start with https://"),
        ({"webhook": "https://hooks.example/x", "webhook_file": "/x"}, "not both"),
        ({"routes": {"pager": {"severities": ["critcal"]}}}, "notify.routes.pager.severities"),
        ({"events": ["drain"]}, "did you mean 'drained'"),
    ],
)
def test_bad_settings_are_refused(table, words):
    with pytest.raises(ConfigError, match=words):
        Config({"notify": table})


def test_each_route_gets_its_severities_with_the_cluster_and_the_next_step(webhook, tmp_path):
    pager = {"command": ["tee", str(tmp_path / "paged")], "severities": ["critical", "warning"]}
    monitor = monitor_with(webhook=webhook.url, routes={"pager": pager})
    monitor.name_cluster("orion")
    monitor.notify("drained", ["n1"], "port-state", "mlx5_0 is DOWN")
    monitor.notify("drained", ["n2"], "row-remap", "GPU1 row remap failed", needs_repair=True)
    monitor.close()
    head, *paged = (tmp_path / "paged").read_text().splitlines()
    assert head.endswith(", cluster orion") and len(facts(webhook.bodies[0])) == 2
    assert paged == [
        "Drained [row-remap]: n2 (1) - GPU1 row remap failed. "
        "Next: `gpucheck why n2`, repair it, then `gpucheck release n2`."
    ]


@pytest.mark.slurm
def test_a_test_message_names_the_cluster_and_ones_own_hold_pages_nobody(make_cluster):
    routes = '[notify]\ncommand = ["sh", "-c", "cat >> told"]\n[notify.routes.pager]\ncommand = ["false"]\n'
    cluster = make_cluster(hooks=False, config=routes + 'severities = ["critical"]\n')
    told = cluster.folder / "told"
    done = cluster.gpucheck("notify", "--test", "--json")
    assert done.returncode == 2
    assert [bool(each["problem"]) for each in json.loads(done.stdout)["deliveries"]] == [False, True]
    assert "Test message" in told.read_text()
    cluster.gpucheck("hold", "n1")
    cluster.drain("n2", "gpucheck: rma GPU1 row remap failed [row-remap]")
    cluster.gpucheck("sweep", "--once")
    name = cluster.run("sh", "-c", "scontrol show config | sed -n 's/^ClusterName *= //p'")
    assert told.read_text().count(f"cluster {name}") == 2
    assert "n2" in told.read_text() and "n1" not in told.read_text()
    metrics = (cluster.state_dir / "metrics/gpucheck-sweeper.prom").read_text()
    assert [line for line in metrics.splitlines() if line.startswith("gpucheck_nodes_needing")] == [
        'gpucheck_nodes_needing_repair{cause="row-remap"} 1.0'
    ]
