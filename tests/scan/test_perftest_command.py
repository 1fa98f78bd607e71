"""Both sides of `rdma` in this process, with a stand-in for ib_write_bw that is built without CUDA."""

import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from slurm_gpucheck.config import Config
from slurm_gpucheck.deep.checks.rdma import End, MeasureRdma
from slurm_gpucheck.deep.cluster import rendezvous
from slurm_gpucheck.deep.cluster.rdma_ports import Rail

STAND_IN = """#!{python}
import socket, sys
words = sys.argv[1:]
if words == ["--help"]:
    sys.exit(print("--use_cuda=<cuda device id>"))
is_client, port = words[-1] == "127.0.0.1", int(words[words.index("-p") + 1])
lacks_cuda = "--use_cuda=0" in words
if lacks_cuda and {refuses_at_once}:
    sys.exit("Unsupported memory type")
if is_client:
    socket.create_connection((words[-1], port))
    print(*words)
else:
    socket.create_server(("127.0.0.1", port)).accept()
if lacks_cuda:
    sys.exit("cuInit(0) returned 35")
"""


@pytest.mark.parametrize("refuses_at_once", [True, False])
def test_a_perftest_that_cannot_use_cuda_writes_from_host_memory(tmp_path, monkeypatch, refuses_at_once):
    (tmp_path / "ib_write_bw").write_text(
        STAND_IN.format(python=sys.executable, refuses_at_once=refuses_at_once)
    )
    (tmp_path / "ib_write_bw").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(rendezvous, "node_name", lambda: threading.current_thread().name)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    rail = Rail("mlx5_0", "mlx5_0", 1, gpu="GPU-1")
    where = rendezvous.Rendezvous(["n1", "n2"], ["127.0.0.1"] * 2, port, "token")
    task = MeasureRdma(where, [(End(rail, pkey_index=2), End(rail._replace(gid=3), traffic_class=106))], 4)

    def side(name):
        threading.current_thread().name = name
        return task.run(Config())[0]

    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(side, where.nodes)
    assert (one.sent.code, other.sent.code) == (0, 0) and not one.measurements
    assert "--pkey_index=2" in one.sent.output and "-x 3 --tclass=106" in other.sent.output
