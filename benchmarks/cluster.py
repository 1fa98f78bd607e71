"""A private real Slurm for one benchmark. It needs root."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from slurm_gpucheck.demo.simulated.machine import build_nvml
from tests.support.cluster import Cluster


@contextmanager
def started(**options):
    with tempfile.TemporaryDirectory(prefix="gc-", dir="/tmp") as name:
        (folder := Path(name)).chmod(0o755)
        cluster = Cluster(folder, build_nvml(folder / "lib"), **options)
        cluster.control("up", len(cluster.names))
        try:
            yield cluster
        finally:
            cluster.control("down")


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
