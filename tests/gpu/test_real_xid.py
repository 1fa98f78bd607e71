"""A real Xid 31. It runs last, as its line stays in the kernel's log and makes a first check warn."""

import sys

import pytest

from tests.support.cluster import BIN
from tests.support.transcript import shown

pytestmark = [pytest.mark.gpu, pytest.mark.alone, pytest.mark.slurm]
JOB = ("srun", "--gres=gpu:1", "nvidia-smi", "-L")
BAD_ADDRESS = """
import cupy
source = 'extern "C" __global__ void stray() { *(volatile int *)0x100000000000 = 1; }'
cupy.RawKernel(source, "stray")((1,), (1,), ())
cupy.cuda.Device().synchronize()
"""


def test_a_jobs_xid_31_leaves_the_node_in_service_and_why_shows_it(make_cluster):
    cluster = make_cluster(nodes=1, hardware=None, MC_GPUS=1)
    assert shown(cluster, *JOB).returncode == 0
    (program := cluster.folder / "bad_address.py").write_text(BAD_ADDRESS)
    assert "IllegalAddress" in shown(cluster, "srun", "--gres=gpu:1", sys.executable, program).stderr
    cluster.wait_for_epilogs()
    shown(cluster, BIN / "gpucheck", "sweep", "--once")
    assert not cluster.drained("n1")
    assert "Xid 31" not in shown(cluster, BIN / "gpucheck", "why", "--job", "1").stdout
    assert "Xid 31" in shown(cluster, BIN / "gpucheck", "why", "--job", "2").stdout
    assert shown(cluster, *JOB).returncode == 0
