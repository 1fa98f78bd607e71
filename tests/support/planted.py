"""A user's job on a private cluster, in which faults are planted while it runs."""

import json
import sys
import tempfile
from pathlib import Path

from tests.support.cluster import BIN, wait_until

PROGRAM = Path(__file__).with_name("planted_job.py")


def launch_line(launcher, arguments, nodes, ranks_a_node):
    """`srun` starts a task for each rank, and `torchrun` one for each node. `mpirun` runs a C program."""
    if launcher == "mpirun":
        return f"mpirun --oversubscribe --mca btl self,tcp --bind-to none {arguments}"
    if launcher == "srun":
        return f"srun {sys.executable} {PROGRAM} {arguments}"
    torchrun = (
        f"{sys.executable} -m torch.distributed.run --nnodes={nodes} --nproc-per-node={ranks_a_node} "
        "--node-rank=$SLURM_NODEID --master-addr=$MASTER_ADDR --master-port=$MASTER_PORT"
    )
    return f"srun --ntasks-per-node=1 --ntasks={nodes} sh -c 'exec {torchrun} {PROGRAM} {arguments}'"


class PlantedJob:
    """`backend` is one of planted_job.py's, or under `mpirun` the path of planted_job.c's program."""

    def __init__(
        self,
        cluster,
        backend="socket",
        launcher="srun",
        nodes=2,
        ranks_a_node=2,
        options=(),
        setup="",
        is_held=False,
    ):
        self.cluster, self.ranks_a_node = cluster, ranks_a_node
        self.folder = Path(tempfile.mkdtemp(dir=cluster.folder))
        self.folder.chmod(0o777)
        self.output = self.folder / "output.txt"
        (self.folder / "fault").write_text("hold all" if is_held else "none 0")
        script = (
            "export MASTER_ADDR=$SLURMD_NODENAME MASTER_PORT=$((20000 + SLURM_JOB_ID))\n"
            f"export GLOO_SOCKET_IFNAME=eth0 NCCL_SOCKET_IFNAME=eth0\n{setup}\n"
        )
        script += launch_line(launcher, f"{backend} {self.folder}", nodes, ranks_a_node)
        shape = (f"--nodes={nodes}", f"--ntasks-per-node={ranks_a_node}", f"--output={self.output}")
        self.id = cluster.submit(*shape, f"--chdir={self.folder}", *options, script=script)

    @property
    def steps(self):
        """The time of every fifth step."""
        lines = self.output.read_text().splitlines() if self.output.exists() else []
        return [
            float(line.split()[3]) for line in lines if line.startswith("step ") and len(line.split()) == 4
        ]

    def wait_for_progress(self):
        before = len(self.steps)

        def moved():
            assert self.cluster.job(self.id) in ("PENDING", "RUNNING"), self.output.read_text()
            return len(self.steps) > before + 1

        wait_until(moved, f"job {self.id} to make steps", seconds=120)

    def plant(self, fault, rank):
        (self.folder / "planted").unlink(missing_ok=True)
        (self.folder / "next").write_text(f"{fault} {rank}")
        (self.folder / "next").replace(self.folder / "fault")
        if fault != "none":
            wait_until((self.folder / "planted").exists, f"rank {rank} to {fault}")

    def cure(self, rank, signal=None):
        self.plant("none", rank)
        if signal:
            self.cluster.run("kill", f"-{signal}", (self.folder / f"pid.{rank}").read_text())
        self.wait_for_progress()

    def node_of(self, rank):
        nodes = self.cluster.run("scontrol", "show", "hostnames", self.cluster.job(self.id, "NodeList"))
        return nodes.split()[rank // self.ranks_a_node]

    def diagnose(self, *options, user="exec"):
        """`gpucheck job`, as root or, with `user="user"`, as the job's owner."""
        done = self.cluster.control(user, BIN / "gpucheck", "job", self.id, "--json", *options, check=False)
        assert done.stdout.startswith("{"), done.stderr
        return json.loads(done.stdout) | {"exit_code": done.returncode}

    def cancel(self):
        self.cluster.run("scancel", self.id)


def verdict(diagnosis):
    return diagnosis["state"], [culprit["rank"] for culprit in diagnosis["culprits"]]
