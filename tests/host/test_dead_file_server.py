"""A file server that dies under a real Slurm. The server is a real FUSE daemon; the GPUs are simulated."""

import sys

import pytest

from slurm_gpucheck.history.model import Kind
from slurm_gpucheck.history.reader import HistoryReader
from tests.support import file_server
from tests.support.cluster import BIN, wait_until
from tests.sweeper.helpers import drained_nodes

CONFIG = """
[notify]
group_seconds = 1
command = ["sh", "-c", "cat >> told"]
[sweeper]
checks = ["fast"]
interval_seconds = 0.5
[[host.mount]]
path = "{0}"
[[host.space]]
path = "{0}"
min_free = "5%"
[[host.file]]
path = "{0}/maintenance"
negate = true
"""


@pytest.mark.slow
@pytest.mark.slurm
def test_a_dead_server_is_one_storm_and_its_nodes_return_by_themselves(make_cluster):
    cluster = make_cluster(nodes=5)
    served, data, silence = (cluster.folder / name for name in ("served", "data", "silence"))
    served.mkdir()
    start = f"{sys.executable} {file_server.__file__} {served} {silence} >/dev/null 2>&1 & echo $!"
    # Each node has a mount namespace of its own, and reaches the server's through /proc.
    data.symlink_to(f"/proc/{cluster.run('sh', '-c', start)}/root{served}")
    wait_until(lambda: str(served) in cluster.run("cat", "/proc/mounts"), "the mount")
    for machine in cluster.machines.values():
        machine.change(files={"proc/mounts": f"server:/data {data} nfs4 rw 0 0"})
    cluster.configure(CONFIG.format(data))
    assert cluster.health_check("n1") == ""

    silence.touch()
    with open(cluster.folder / "sweeper.log", "w") as log:
        cluster.start(BIN / "gpucheck", "sweep", stdout=log, stderr=log)
    said = [cluster.health_check(node) for node in cluster.names]
    assert f"drained: gpucheck: recheck {data} does not answer [mounts]" in said[0]
    assert all("breaker: would drain" in text for text in said[3:]), said

    def events(kind):
        return HistoryReader(str(cluster.state_dir / "history.sqlite")).events(kinds=[kind])

    wait_until(lambda: (cluster.folder / "told").exists() and events(Kind.STORM), "the alarm")
    wait_until(lambda: events(Kind.FAILED), "a test that fails while the server is dead", 120)
    assert not events(Kind.RESUMED)
    silence.unlink()
    wait_until(
        lambda: len(events(Kind.RESUMED)) == 3 and not drained_nodes(cluster), "the nodes to return", 120
    )
    assert len(events(Kind.STORM)) == 1
    assert (cluster.folder / "told").read_text().count("Storm, hooks") == 1
    job = cluster.submit("-N5")
    wait_until(lambda: cluster.job(job) == "COMPLETED", "a job on all nodes")
