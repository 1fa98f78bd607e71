"""Simulated trays of NVL72 racks, and the quick way to judge one."""

import ctypes
import json
import os
import time

from slurm_gpucheck.config import Config, toml
from slurm_gpucheck.model.results import Report
from slurm_gpucheck.node import fast_checks
from slurm_gpucheck.probes import saved
from slurm_gpucheck.system.child import Child
from tests.support.node import QUICK, SimulatedNode


def far_end_xid(address, link):
    info = 33 << 20 | link << 13 | 0x405C6
    return f"NVRM: Xid (PCI:{address}): 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link {link:02} ({info:#010x} 0x0)"


def verdict_of(report):
    return f"{report.status} {report.action}"


class Tray(SimulatedNode):
    def judge(self, config=QUICK, phase="periodic", **env):
        def check():
            return fast_checks.run_checks(Config(toml.parse(config)), phase).report.to_json()

        return Report.from_json(self.in_a_fork(check, env))

    def inventory(self):
        return saved.from_json(self.in_a_fork(lambda: saved.to_json(fast_checks.read_node(Config()))))

    def in_a_fork(self, work, env=None):
        """That spares an interpreter's start. Once it is loaded, pynvml finds the stand-in by its name."""

        def run(send):
            os.environ.update(self.environment() | (env or {}))
            ctypes.CDLL(str(self.library / "libnvidia-ml.so.1"))
            send((json.dumps(work()),))

        child = Child(run)
        messages = list(child.messages(time.monotonic() + 60))
        assert messages, child.outcome
        return json.loads(messages[0][0])
