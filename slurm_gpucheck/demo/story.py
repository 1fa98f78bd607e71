"""The demo's plot. Each step waits for Slurm to show what it tells."""

import shlex
import tempfile
import textwrap
import time
from pathlib import Path

import click

from slurm_gpucheck.demo import packages
from slurm_gpucheck.demo.cluster import Cluster

_ADMINS_REASON = "new fans on Monday"


def tell() -> None:
    began = time.monotonic()

    def say(text: str) -> None:
        click.secho(f"\n[{time.monotonic() - began:4.1f} s] {text}", bold=True)

    slurm = packages.find(say)
    with (
        tempfile.TemporaryDirectory(prefix="gpucheck-", dir="/tmp") as folder,
        Cluster(Path(folder), slurm) as cluster,
    ):

        def show(*command: str) -> str:
            click.secho(f"$ {shlex.join(command)}", fg="cyan")
            if output := cluster.run(*command):
                click.echo(textwrap.indent(output, "  "))
            return output

        def reason(node: str) -> str:
            return cluster.run("sinfo", "-h", "-N", "-n", node, "--states=drain", "-o%E")

        say("Starting a private, real Slurm: three nodes, each with eight SIMULATED H100s.")
        cluster.start()
        say("An admin drains n3 for a reason of their own.")
        show("scontrol", "update", "nodename=n3", "state=drain", f"reason={_ADMINS_REASON}")

        say("GPU 3 of n1 gets an uncorrectable memory error. Then a user submits a job.")
        cluster.machines["n1"].change(nvml={"3.ecc_unc_volatile": 1})
        job = show("sbatch", "--parsable", "--output=/dev/null", "--wrap=hostname")
        cluster.wait_until(lambda: reason("n1"), "the drain")
        say("The prolog drains n1 before the job can start there.")
        show("gpucheck", "status")

        cluster.wait_until(lambda: cluster.run("squeue", "-h", "-j", job, "--states=completed"), "the job")
        say("The job has moved on, and its owner can see why.")
        show("squeue", "--states=all", "--Format=JobID:7,State:11,NodeList:10,admin_comment:")

        say("The sweeper fences n1 and tests it, here with the fast checks alone. It fails, and stays out.")
        show("gpucheck", "sweep", "--once")
        cluster.wait_until(lambda: reason("n1"), "n1 to stay drained")

        say("Someone resets the GPU. The sweeper notices, tests n1 again, and resumes it.")
        cluster.machines["n1"].repair()
        show("gpucheck", "sweep", "--once")
        cluster.wait_until(lambda: not reason("n1"), "the resume")
        show("gpucheck", "why", "n1")

        cluster.wait_until(lambda: reason("n3") == _ADMINS_REASON, "the admin's drain")
        say("The admin's drain was left alone.")
        show("gpucheck", "status")
