"""A private, real Slurm on loopback, run as the current user, with simulated GPUs."""

import os
import pwd
import secrets
import shlex
import socket
import subprocess
import sys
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
    def __init__(self, folder: Path, slurm: Installation) -> None:
        super().__init__()
        self.folder, self.slurm = folder, slurm
        try:
            library = build_nvml(folder / "lib")
        except FileNotFoundError:
            raise GpucheckError("the demo builds its simulated GPUs with a C compiler: install gcc") from None
        self.machines = {name: Machine(folder / name, library) for name in NODES}
        self.bin = Path(sys.argv[0]).resolve().parent
        own = {"SLURM_CONF": f"{folder}/slurm.conf", "GPUCHECK_CONFIG": f"{folder}/config.toml"}
        self.shared = own | {"PATH": f"{self.bin}:{slurm.path}", "LD_LIBRARY_PATH": slurm.libraries}
        outside = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "SBATCH", "GPUCHECK"))}
        self.env = outside | self.shared | {"GPUCHECK_STATE_DIR": f"{folder}/state"}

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
        folder, host, user = (
            self.folder,
            os.uname().nodename.partition(".")[0],
            pwd.getpwuid(os.getuid()).pw_name,
        )
        with ExitStack() as held:
            port, *ports = (
                held.enter_context(socket.create_server(("", 0))).getsockname()[1]
                for _ in range(len(NODES) + 1)
            )
        lines = [
            f"NodeName={n} NodeHostname={host} NodeAddr=127.0.0.1 Port={p}"
            for n, p in zip(NODES, ports, strict=True)
        ]
        lines += [f"PluginDir={self.slurm.plugins}"] * bool(self.slurm.plugins)
        (folder / "slurm.conf").write_text("\n".join([*lines, _SLURM_CONF.format(**locals())]))
        release = int(self.run(str(self.slurm.program("slurmd")), "-V").split()[-1].partition(".")[0])
        (folder / "cgroup.conf").write_text(f"CgroupPlugin={'disabled' if release >= 24 else 'cgroup/v1'}\n")
        (folder / "key").write_bytes(secrets.token_bytes(128))
        (folder / "key").chmod(0o600)
        (folder / "saved").mkdir()
        for name in NODES:
            (folder / name / "spool").mkdir()
        for name, command in (
            ("prolog", "gpucheck-hook prolog"),
            ("epilog", "gpucheck-hook epilog"),
            ("node", "gpucheck"),
        ):
            self._wrapper(name, command)
        (folder / "config.toml").write_text(f'[sweeper]\nchecks = ["fast"]\ncommand = "{folder}/node"\n')

    def _wrapper(self, name: str, command: str) -> None:
        """Gives a program the simulated hardware of whichever node Slurm starts it on."""
        cases = ""
        for node, machine in self.machines.items():
            env = (
                self.shared
                | machine.environment()
                | {"LD_LIBRARY_PATH": f"{machine.library}:{self.slurm.libraries}"}
            )
            cases += (
                f"{node}) export {' '.join(f'{key}={shlex.quote(value)}' for key, value in env.items())} ;;\n"
            )
        (self.folder / name).write_text(
            f'#!/bin/sh\ncase $SLURMD_NODENAME in\n{cases}esac\nexec {command} "$@"\n'
        )
        (self.folder / name).chmod(0o755)

    def _daemon(self, name: str, *options: str) -> None:
        log = self.enter_context((self.folder / "log").open("ab"))
        command = [str(self.slurm.program(name)), *options]
        self.callback(
            process.end, process.spawn(command, self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        )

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

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + _WAIT_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                said = (self.folder / "log").read_text(errors="replace")[-600:]
                raise GpucheckError(f"the demo waited in vain for {what}; Slurm's log ends: {said}")
            time.sleep(0.1)
