"""The private cluster itself."""

import subprocess

import psutil
import pytest

from tests.support.cluster import wait_until


@pytest.mark.slurm
@pytest.mark.slow
def test_a_cluster_goes_down_with_a_stopped_process_in_it(make_cluster):
    cluster = make_cluster(nodes=1, hardware=None, hooks=False)
    started = cluster.start("sh", "-c", "kill -STOP $$; sleep 600", stdout=subprocess.DEVNULL)
    wait_until(lambda: psutil.Process(started.pid).status() == psutil.STATUS_STOPPED, "nsenter to stop too")
    cluster.go_down()
    assert started.wait(timeout=20) != 0
