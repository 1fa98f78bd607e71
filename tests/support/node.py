"""The installed commands, run against one simulated machine."""

import json
import os
import subprocess

from slurm_gpucheck.demo.simulated.machine import Machine
from tests.support.cluster import BIN

QUICK = "[gate]\nconfirm_interval_seconds = 0\n"


class SimulatedNode(Machine):
    def __init__(self, folder, library, kind):
        super().__init__(folder, library, kind)
        self.config, self.profile = folder / "config.toml", ""
        self.configure()
        # With an empty slurm.conf, Slurm's commands fail at once. With none, they would search DNS.
        (folder / "no-slurm.conf").touch()

    def configure(self, more=""):
        """`more` goes on in the [gate] table."""
        self.config.write_text(self.profile + QUICK + more)

    def environment(self):
        own = {"GPUCHECK_CONFIG": str(self.config), "SLURM_CONF": str(self.folder / "no-slurm.conf")}
        return super().environment() | own | {"SLURMD_NODENAME": "n1"}

    def gpucheck(self, *arguments, **env):
        command = [BIN / "gpucheck", *map(str, arguments)]
        return subprocess.run(
            command, env=os.environ | self.environment() | env, capture_output=True, text=True
        )

    def hook(self, phase, before=(), **env):
        """In Slurm's bare environment."""
        command = [*before, BIN / "gpucheck-hook", phase]
        return subprocess.run(command, env=self.environment() | env, capture_output=True, text=True)

    def check(self, phase="periodic", **env):
        done = self.gpucheck("check", "--json", "--phase", phase, **env)
        report = json.loads(done.stdout)
        assert done.returncode == ("pass", "warn", "fail", "unknown").index(report["status"]), done.stderr
        return report

    def evaluate(self, imports, expression):
        """The value of a Python expression on this node."""
        command = [BIN / "python", "-c", f"import json; {imports}; print(json.dumps({expression}))"]
        return json.loads(subprocess.check_output(command, env=self.environment()))

    def learn(self):
        done = self.gpucheck("learn")
        assert done.returncode == 0, done.stderr
        self.profile = done.stdout
        self.configure()
