"""A real Slurm in private namespaces, each node with its own simulated hardware."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from slurm_gpucheck.demo.simulated.machine import Machine

SCRIPT = Path(__file__).with_name("minicluster.sh")
BIN = Path(sys.executable).parent


def release_number():
    return int(re.search(r"\d+", subprocess.check_output(["slurmd", "-V"], text=True))[0])


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.1)
    return value


class Cluster:
    """`hardware` names a simulated node kind; None leaves nodes their real /sys and /proc.

    `options` are minicluster.sh's parameters, such as MC_EXTRA_CONF. Programs that talk to Slurm must
    run inside the cluster's namespace: use `run`, `start` or `gpucheck`.
    """

    def __init__(self, folder, library, nodes=2, hardware="t4", hooks=True, config="", **options):
        self.folder, self.started = folder, []
        self.names = [f"n{number}" for number in range(1, nodes + 1)]
        self.machines = {n: Machine(folder / n, library, hardware) for n in self.names if hardware}
        self.config = folder / "config.toml"
        self.state_dir = folder / "controller"
        self.state_dir.mkdir()
        self.command = self.wrapper("gpucheck", BIN / "gpucheck")
        self.configure(config)
        gpus = next((machine.node.nvml.get("sys.count", 0) for machine in self.machines.values()), 0)
        settings = {"MC_DIR": folder / "slurm", "MC_GPUS": gpus, "MC_CRED_EXPIRE": 5}
        if hooks:
            settings["MC_PROLOG"] = self.wrapper("prolog", BIN / "gpucheck-hook", "prolog")
            settings["MC_EPILOG"] = self.wrapper("epilog", BIN / "gpucheck-hook", "epilog")
        self.env = os.environ | {name: str(value) for name, value in (settings | options).items()}
        self.env |= {"GPUCHECK_CONFIG": str(self.config), "GPUCHECK_STATE_DIR": str(self.state_dir)}

    def wrapper(self, name, *command):
        """A script that runs `command` on whichever node Slurm starts it, with that node's hardware."""
        own = f"{self.folder}/$SLURMD_NODENAME"
        env = {"GPUCHECK_STATE_DIR": f"{own}/state"}
        for machine in list(self.machines.values())[:1]:
            env = {k: v.replace(str(machine.folder), own) for k, v in machine.environment().items()}
        env |= {"GPUCHECK_CONFIG": self.config, "SLURM_CONF": self.folder / "slurm/etc/slurm.conf"}
        exports = "".join(f'export {key}="{value}"\n' for key, value in env.items())
        script = self.folder / name
        script.write_text(f'#!/bin/sh\n{exports}exec {shlex.join(map(str, command))} "$@"\n')
        script.chmod(0o755)
        return script

    def programs(self, **scripts):
        """An environment whose PATH has these scripts first."""
        (folder := self.folder / "bin").mkdir()
        for name, text in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\n{text}\n")
            (folder / name).chmod(0o755)
        return {"PATH": f"{folder}:{self.env['PATH']}"}

    def configure(self, text):
        """Writes the config, with `[sweeper] command` pointing at the nodes' wrapper."""
        text = text if "[sweeper]\n" in text else f"{text}\n[sweeper]\n"
        self.config.write_text(text.replace("[sweeper]\n", f'[sweeper]\ncommand = "{self.command}"\n', 1))

    def control(self, *words, check=True, timeout=180, env=None, **more):
        """One of minicluster.sh's verbs."""
        done = subprocess.run(
            [SCRIPT, *map(str, words)],
            env=self.env | (env or {}),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=timeout,
            **more,
        )
        assert not (check and done.returncode), f"{words}: {done.stdout}{done.stderr}"
        return done

    def run(self, *command, **more):
        return self.control("exec", *command, **more).stdout.strip()

    def start(self, *command, **more):
        words = [SCRIPT, "exec", *map(str, command)]
        self.started.append(subprocess.Popen(words, env=self.env, cwd=self.folder, **more))
        return self.started[-1]

    def go_down(self):
        """nsenter stops when its child is stopped, and the namespace lasts until it has reaped that child."""
        for process in self.started:
            process.send_signal(signal.SIGCONT)
        self.control("down")

    def gpucheck(self, *arguments, **more):
        return self.control("exec", BIN / "gpucheck", *arguments, check=False, **more)

    def doctor(self, *options, **more):
        """The worst finding of each check."""
        findings = json.loads(self.gpucheck("doctor", "--json", *options, **more).stdout)["findings"]
        order = ["skip", "pass", "warn", "fail"]
        return {f["check"]: f for f in sorted(findings, key=lambda finding: order.index(finding["status"]))}

    def python(self, code, **more):
        """Runs code in the cluster, with `slurm` connected, and returns what it prints."""
        preamble = (
            "from slurm_gpucheck import config\n"
            "from slurm_gpucheck.slurm import backends, model\n"
            "slurm = backends.connect(config.load())\n"
        )
        return self.run(sys.executable, "-c", preamble + textwrap.dedent(code), **more)

    def slurm_conf_with(self, old, new):
        """Edits slurm.conf, and restarts the controller."""
        conf = self.folder / "slurm/etc/slurm.conf"
        conf.write_text(conf.read_text().replace(old, new))
        self.control("stop", "ctld")
        self.control("start", "ctld")
        wait_until(lambda: "UP" in self.run("scontrol", "ping", check=False), "the controller")

    def submit(self, *options, script="true"):
        """A user's batch job; returns its id."""
        command = ("sbatch", "--parsable", "--output=/dev/null", *options, f"--wrap={script}")
        return self.control("user", *command).stdout.strip()

    def job(self, job_id, field="State"):
        return self.run("squeue", "-h", "--states=all", f"--jobs={job_id}", f"--Format={field}:")

    def wait_for_epilogs(self):
        wait_until(lambda: not self.run("squeue", "-h"), "the jobs' epilogs")

    def drained(self, node):
        return "drain" in self.run("sinfo", "-h", "-N", "-n", node, "--Format=StateComplete:")

    def reason(self, node):
        return self.run("sinfo", "-h", "-N", "-n", node, "--format=%E")

    def drain(self, nodes, reason):
        self.run("scontrol", "update", f"nodename={nodes}", "state=drain", f"reason={reason}")

    def health_check(self, node):
        """As Slurm's HealthCheckProgram would."""
        hook = self.wrapper("periodic", BIN / "gpucheck-hook", "periodic")
        return self.run("env", "-i", f"SLURMD_NODENAME={node}", hook)

    def signal_sweeper(self, name):
        """Only this cluster's processes are visible from inside it."""
        self.run("pkill", f"-{name}", "--oldest", "-f", "gpucheck sweep")

    def leaks(self):
        fences = [
            line
            for line in self.run("scontrol", "-o", "show", "res").splitlines()
            if "gpucheck-test" in line or "gpucheck-doctor" in line
        ]
        return fences + self.run("squeue", "-h", "--name=gpucheck", "--states=pending,running").splitlines()
