import json
import shutil

import pytest

from slurm_gpucheck import config
from slurm_gpucheck.demo.simulated import amd
from slurm_gpucheck.node import fast_checks, learn
from tests.support.node import SimulatedNode


class AmdNode(SimulatedNode):
    """A simulated MI300X node. `judge` runs the checks in this process, which is quicker than `check`."""

    def become(self, node):
        self.node = node
        self.write()

    def judge(self, phase="periodic"):
        return fast_checks.run_checks(config.load(), phase).report

    def found(self, phase="periodic"):
        """Each finding's check, verdict and GPU."""
        numbers = {address: number for number, address in enumerate(amd.ADDRESSES)}
        findings = (finding for finding in self.judge(phase).findings if finding.status != "skip")
        return [(f.check, f"{f.status} {f.action}", numbers.get(f.device, f.device)) for f in findings]

    def learnt_table(self):
        return learn.profile_table(fast_checks.read_node(config.load()), "")

    def use_profile(self, name):
        self.profile = f"profile = {json.dumps(name)}\n"
        self.configure()

    def set(self, gpu, files):
        self.change(files={f"{amd.folder(gpu)}/{name}": content for name, content in files.items()})

    def remove(self, gpu, pattern):
        self.change(remove=[f"{amd.folder(gpu)}/{pattern}"])

    def hold(self, gpu, pid, name="python3", size=1 << 30, part=0, **process):
        """A process with memory on one GPU. Like a real one, it has a file for every GPU."""
        self.node.process(pid, name, **{"uid": 1001, "cgroup": "/user.slice", **process})
        files = {f"{amd.KFD}/proc/{pid}/vram_{amd.gpu_id(other)}": 0 for other in range(8)}
        files[f"{amd.KFD}/proc/{pid}/vram_{amd.gpu_id(gpu, part)}"] = size
        self.change(files=files | {f"{amd.folder(gpu)}/mem_info_vram_used": amd.IDLE_BYTES + size})


@pytest.fixture(scope="session")
def one_amd_node(tmp_path_factory, nvml_library):
    return AmdNode(tmp_path_factory.mktemp("amd"), nvml_library, "mi300x")


@pytest.fixture
def mi300x(one_amd_node, monkeypatch):
    """Healthy, with no profile and no state. The tests share its files, as writing them all takes a while."""
    node = one_amd_node
    node.become(amd.instinct())
    node.profile = ""
    node.configure()
    shutil.rmtree(node.state_dir)
    node.state_dir.mkdir()
    for name, value in node.environment().items():
        monkeypatch.setenv(name, value)
    return node
