"""A private, real Slurm on loopback, run as the current user, with simulated GPUs."""

import os
import pwd
import secrets
import shlex
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from slurm_gpucheck.demo.packages import Installation
from slurm_gpucheck.demo.simulated.machine import Machine, build_nvml
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.system import process

NODES = ("n1", "n2", "n3")
_WAIT_SECONDS = 40.0
_SLURM_CONF = """ClusterName=demo
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge,cred_expire=5
StateSaveLocation={folder}/saved
SlurmdSpoolDir={folder}/%n/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n/pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=nohold_on_prolog_fail,batch_sched_delay=0,sched_min_interval=0,sched_interval=1
KillWait=2
Prolog={folder}/prolog
Epilog={folder}/epilog
PartitionName=gpu Nodes=ALL Default=YES
"""


class Cluster(ExitStack):
    """Leaving its `with` block stops every daemon."""

    def __init__(self, folder: Path, slurm: Installation) -> None:
        super().__init__()
        self.folder = folder
        self.slurm = slurm
        try:
            library = build_nvml(folder / "lib")
        except FileNotFoundError:
            raise GpucheckError("the demo builds its simulated GPUs with a C compiler: install gcc") from None
        self.machines = {name: Machine(folder / name, library) for name in NODES}
        # Where this installation's `gpucheck` and `gpucheck-hook` can be.
        programs = f"{sysconfig.get_path('scripts')}:{Path(sys.argv[0]).resolve().parent}"
        self.shared_env = {
            "SLURM_CONF": f"{folder}/slurm.conf",
            "GPUCHECK_CONFIG": f"{folder}/config.toml",
            "PATH": f"{programs}:{slurm.path}",
            "LD_LIBRARY_PATH": slurm.libraries,
        }
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name == "GPUCHECK_COLUMNS" or not name.startswith(("SLURM", "SBATCH", "GPUCHECK"))
        }
        self.env = inherited | self.shared_env | {"GPUCHECK_STATE_DIR": f"{folder}/state"}

    def start(self) -> None:
        folder = self.folder
        self._configure()
        self._daemon(
            "munged",
            "--foreground",
            "--force",
            f"--socket={folder}/munge",
            f"--key-file={folder}/key",
            f"--pid-file={folder}/munge.pid",
            f"--seed-file={folder}/seed",
        )
        self.wait_until((folder / "munge").exists, "munged")
        self._daemon("slurmctld", "-D")
        self.wait_until(lambda: "UP" in self.run("scontrol", "ping"), "slurmctld")
        for name in NODES:
            self._daemon("slurmd", "-D", "-N", name, "-d", str(self.slurm.program("slurmstepd")))
        self.callback(self._end_jobs)
        self.wait_until(lambda: self.run("sinfo", "-h", "-o%T") == "idle", "the nodes")

    def _configure(self) -> None:
        folder = self.folder
        (folder / "slurm.conf").write_text(self._slurm_conf())
        version = self.run(str(self.slurm.program("slurmd")), "-V").split()[-1]
        cgroups = "disabled" if int(version.partition(".")[0]) >= 24 else "cgroup/v1"
        (folder / "cgroup.conf").write_text(f"CgroupPlugin={cgroups}\n")
        (folder / "key").write_bytes(secrets.token_bytes(128))
        (folder / "key").chmod(0o600)
        (folder / "saved").mkdir()
        for name in NODES:
            (folder / name / "spool").mkdir()
        self._write_wrapper("prolog", "gpucheck-hook prolog")
        self._write_wrapper("epilog", "gpucheck-hook epilog")
        self._write_wrapper("node", "gpucheck")
        (folder / "config.toml").write_text(f'[sweeper]\nchecks = ["fast"]\ncommand = "{folder}/node"\n')

    def _slurm_conf(self) -> str:
        host = os.uname().nodename.partition(".")[0]
        user = pwd.getpwuid(os.getuid()).pw_name
        controller_port, *node_ports = _free_ports(1 + len(NODES))
        lines = [
            f"NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=2"
            for name, port in zip(NODES, node_ports, strict=True)
        ]
        if self.slurm.plugins:
            lines.append(f"PluginDir={self.slurm.plugins}")
        lines.append(_SLURM_CONF.format(folder=self.folder, host=host, user=user, port=controller_port))
        return "\n".join(lines)

    def _write_wrapper(self, name: str, command: str) -> None:
        """A script that gives a program the simulated hardware of whichever node Slurm starts it on."""
        lines = ["#!/bin/sh", "case $SLURMD_NODENAME in"]
        for node, machine in self.machines.items():
            env = self.shared_env | machine.environment()
            env["LD_LIBRARY_PATH"] = f"{machine.library}:{self.slurm.libraries}"
            assignments = " ".join(f"{key}={shlex.quote(value)}" for key, value in env.items())
            lines.append(f"{node}) export {assignments} ;;")
        lines += ["esac", f'exec {command} "$@"', ""]
        script = self.folder / name
        script.write_text("\n".join(lines))
        script.chmod(0o755)

    def _daemon(self, name: str, *options: str) -> None:
        log = self.enter_context((self.folder / "log").open("ab"))
        command = [str(self.slurm.program(name)), *options]
        daemon = process.spawn(command, self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.callback(process.end, daemon)

    def _end_jobs(self) -> None:
        self.run("scancel", "--partition=gpu")
        with suppress(GpucheckError):
            self.wait_until(lambda: not self.run("squeue", "-h"), "the jobs to end")

    def run(self, *command: str) -> str:
        done = subprocess.run(
            command,
            env=self.env,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        return done.stdout.strip()

    def drain_reason(self, node: str) -> str:
        """Empty for a node that is not drained."""
        return self.run("sinfo", "-h", "-N", "-n", node, "--states=drain", "-o%E")

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + _WAIT_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                said = (self.folder / "log").read_text(errors="replace")[-600:]
                raise GpucheckError(f"the demo timed out waiting for {what}; Slurm's log ends: {said}")
            time.sleep(0.1)


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]
