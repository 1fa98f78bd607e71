"""`why --job` on real Slurm says that nothing is on record only if the findings could be had."""

import json

import pytest

from tests.support.cluster import wait_until

pytestmark = [pytest.mark.slurm, pytest.mark.slow]
XID = "NVRM: Xid (PCI:0000:2a:00): {}, pid=1, name=python, channel 0x0000000a"


@pytest.mark.parametrize("shares_the_hooks_state", [True, False])
def test_an_announced_journal_that_is_empty_is_no_clean_record(make_cluster, shares_the_hooks_state):
    cluster = make_cluster(nodes=1, hardware="hgx-h100")
    if not shares_the_hooks_state:
        cluster.config.write_text("")
    cluster.machines["n1"].log(XID.format(43), XID.format(43))
    cluster.run("srun", "--gres=gpu:8", "true")
    cluster.wait_for_epilogs()
    end = cluster.folder / "end"
    script = f"touch began; until [ -e {end} ]; do sleep 0.1; done; exit 1"
    with cluster.start("srun", "--gres=gpu:8", "sh", "-c", script):
        wait_until((cluster.folder / "began").exists, "the second job")
        cluster.machines["n1"].log(XID.format(31))
        end.touch()
    cluster.wait_for_epilogs()
    assert cluster.gpucheck("sweep", "--once").returncode == 0
    story = json.loads(cluster.gpucheck("why", "--job", "2", "--json").stdout)
    assert not cluster.drained("n1")
    assert ("Xid 31" in str(story["events"])) == shares_the_hooks_state
    assert ("its journal is empty" in str(story["not_known"])) != shares_the_hooks_state
    assert story["status"] == ("warn" if shares_the_hooks_state else "unknown")
