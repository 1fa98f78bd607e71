import os
import tempfile
from pathlib import Path

import pytest

from tests.vm.cluster import GuestCluster
from tests.vm.guest import running_pair


@pytest.fixture(scope="session")
def shared_cluster():
    if not (image := os.environ.get("GPUCHECK_VM_IMAGE")):
        pytest.skip("`make test-vm` runs the tests in guests")
    with (
        tempfile.TemporaryDirectory(prefix="gc-vm-", dir="/tmp") as folder,  # short: it holds Unix sockets
        running_pair(Path(image).absolute(), Path(folder)) as guests,
    ):
        cluster = GuestCluster(guests)
        cluster.roll_out()
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """All tests share one cluster, so each leaves both nodes in service."""
    for node in ("n1", "n2"):
        assert not shared_cluster.reason(node).startswith("gpucheck: "), f"an earlier test left {node} out"
    yield shared_cluster
    print(shared_cluster.logs())  # pytest shows it if the test has failed
