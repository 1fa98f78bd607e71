import json
import subprocess

import pytest

from slurm_gpucheck.history.reader import HistoryReader
from tests.support.cluster import BIN

SUITE = '[gate]\nconfirm_interval_seconds = 0\n[sweeper]\nchecks = ["fast"]\ninterval_seconds = 0.5\n'


@pytest.fixture
def site(make_cluster):
    """A cluster with hooks, a short suite, and verbs for its sweeper."""

    logs = []

    def make(settings="", **options):
        cluster = make_cluster(config=SUITE + settings, **{"hardware": "a100-pcie", **options})

        def sweep():
            done = cluster.gpucheck("sweep", "--once", "--json")
            assert done.returncode == 0, done.stderr
            assert not cluster.leaks(), done.stderr
            print(done.stderr)
            return [(event["node"], event["kind"]) for event in json.loads(done.stdout)["events"]]

        def daemon():
            with open(cluster.folder / "sweeper.log", "a") as log:
                return cluster.start(BIN / "gpucheck", "sweep", stderr=log, stdout=subprocess.DEVNULL)

        logs.append(cluster.folder / "sweeper.log")
        cluster.sweep, cluster.daemon = sweep, daemon
        cluster.history = lambda: HistoryReader(str(cluster.state_dir / "history.sqlite"))
        cluster.incident = lambda node: cluster.history().incidents()[node]
        return cluster

    yield make
    print(*(log.read_text() for log in logs if log.exists()))  # pytest shows it if the test has failed
