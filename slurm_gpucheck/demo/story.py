"""The demo's plot. Each step waits for Slurm to show what it tells."""

import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from slurm_gpucheck.demo import packages
from slurm_gpucheck.demo.cluster import Cluster

_ADMINS_REASON = "new fans on Monday"


class Step(NamedTuple):
    seconds: float  # since the start
    text: str  # what is happening, or what the command printed
    command: tuple[str, ...] = ()


def tell(on_step: Callable[[Step], None]) -> None:
    began = time.monotonic()

    def say(text: str) -> None:
        on_step(Step(time.monotonic() - began, text))

    def show(*command: str) -> str:
        output = cluster.run(*command)
        on_step(Step(time.monotonic() - began, output, command))
        return output

    slurm = packages.find(say)
    # In /tmp, since the path of a Unix socket must be short.
    with (
        tempfile.TemporaryDirectory(prefix="gpucheck-", dir="/tmp") as folder,
        Cluster(Path(folder), slurm) as cluster,
    ):
        _play(cluster, say, show)


def _play(cluster: Cluster, say: Callable[[str], None], show: Callable[..., str]) -> None:
    say("Starting a private, real Slurm: three nodes, each with eight SIMULATED H100s.")
    cluster.start()
    say("An admin drains n3 for a reason of their own.")
    show("scontrol", "update", "nodename=n3", "state=drain", f"reason={_ADMINS_REASON}")

    say("GPU 3 of n1 gets an uncorrectable memory error. Then a user submits a job.")
    cluster.machines["n1"].change(nvml={"3.ecc_unc_volatile": 1})
    job = show("sbatch", "--parsable", "--output=/dev/null", "--wrap=hostname")
    cluster.wait_until(lambda: cluster.drain_reason("n1"), "the drain")
    say("The prolog drains n1 before the job can start there.")
    show("gpucheck", "status")

    cluster.wait_until(lambda: cluster.run("squeue", "-h", "-j", job, "--states=completed"), "the job")
    say("The job has moved on, and its owner can see why.")
    show("squeue", "--states=all", "--Format=JobID:7,State:11,NodeList:10,admin_comment:")

    say("The sweeper fences n1 and tests it, here with the fast checks alone. It fails, and stays out.")
    show("gpucheck", "sweep", "--once")
    cluster.wait_until(lambda: cluster.drain_reason("n1"), "n1 to stay drained")

    say("Someone resets the GPU. The sweeper notices, tests n1 again, and resumes it.")
    cluster.machines["n1"].repair()
    show("gpucheck", "sweep", "--once")
    cluster.wait_until(lambda: not cluster.drain_reason("n1"), "the resume")
    show("gpucheck", "why", "n1")

    _play_hung_job(cluster, say, show)

    cluster.wait_until(lambda: cluster.drain_reason("n3") == _ADMINS_REASON, "the admin's drain")
    say("The admin's drain was left alone.")
    show("gpucheck", "status")


def _play_hung_job(cluster: Cluster, say: Callable[[str], None], show: Callable[..., str]) -> None:
    say("A job of four ranks starts, and after three steps its output stops. Whose fault is that?")
    shutil.copy(Path(__file__).with_name("train.py"), cluster.folder)
    (cluster.folder / "train.sh").write_text(f"#!/bin/sh\nsrun {shlex.quote(sys.executable)} train.py\n")
    shape = ("--nodes=2", "--ntasks-per-node=2")
    job = show("sbatch", "--parsable", *shape, "--output=train.out", "train.sh")
    cluster.wait_until(lambda: "step 2" in cluster.run("cat", "train.out"), "the job's steps")
    show("gpucheck", "job", job, "--seconds=2")
    cluster.run("scancel", job)
    cluster.wait_until(lambda: not cluster.run("squeue", "-h"), "the job to end")
