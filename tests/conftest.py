import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from slurm_gpucheck.deep import gpu
from slurm_gpucheck.demo.simulated.machine import build_nvml
from tests.support.cluster import Cluster
from tests.support.node import SimulatedNode

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # A script's `make test &` starts with SIGINT ignored. Programs that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not os.path.exists("/dev/nvidiactl"):
        pytest.skip("needs a real GPU")
    if item.get_closest_marker("samples") and not os.environ.get("GPUCHECK_SAMPLES"):
        pytest.skip("GPUCHECK_SAMPLES is not set")
    if item.get_closest_marker("slurm") and (os.geteuid() or not shutil.which("sinfo")):
        if os.environ.get("CI"):
            pytest.fail("CI must run the Slurm tests: they need root and Slurm")
        pytest.skip("needs root and Slurm")


@pytest.fixture
def samples():
    return Path(os.environ["GPUCHECK_SAMPLES"])


@pytest.fixture(scope="session")
def nvml_library():
    with tempfile.TemporaryDirectory(prefix="gpucheck-nvml-") as folder:
        os.chmod(folder, 0o755)
        yield build_nvml(Path(folder))


@pytest.fixture
def make_node(tmp_path, nvml_library):
    return lambda kind="hgx-h100": SimulatedNode(Path(tempfile.mkdtemp(dir=tmp_path)), nvml_library, kind)


@pytest.fixture
def node(make_node):
    """A simulated 8-GPU, 12-NIC node with no profile."""
    return make_node()


@pytest.fixture
def make_cluster(nvml_library):
    """Starts real Slurm clusters (see Cluster), and stops them after the test."""
    started = []

    def make(**options):
        folder = Path(tempfile.mkdtemp(prefix="gc-", dir="/tmp"))  # short: it holds Unix sockets
        folder.chmod(0o755)
        started.append(cluster := Cluster(folder, nvml_library, **options))
        cluster.control("up", len(cluster.names))
        return cluster

    yield make
    for cluster in started:
        cluster.go_down()
        shutil.rmtree(cluster.folder)


@pytest.fixture(scope="session")
def simulated_cuda():
    """The environment in which the product's kernels run on the CPU."""
    source = Path(__file__).with_name("support") / "simulated_cuda"
    with tempfile.TemporaryDirectory(prefix="gpucheck-cuda-") as folder:
        library, kernels = f"{folder}/device.so", Path(gpu.__file__).with_name("kernels")
        options = ["-O1", "-w", "-std=c++17", "-shared", "-fPIC", f"-I{source}", f"-I{kernels}"]
        subprocess.run(["c++", *options, "-o", library, source / "device.cpp"], check=True)
        yield {"PYTHONPATH": str(source), "SIMULATED_CUDA": library}
