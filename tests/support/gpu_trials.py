"""One trial on a real GPU: four NCCL ranks that share the card, with a fault planted in one of them."""

import time

from tests.support.cluster import wait_until
from tests.support.planted import PlantedJob

# Each fault, the state that it must give, and whether the evidence can show the rank.
FAULTS = {
    "none": ("healthy", False),
    "checkpoint": ("healthy", False),
    "mismatch": ("healthy", False),  # the job goes on, with mixed-up data
    "slow": ("slow", True),
    "sleep": ("hung", True),
    "stop": ("hung", True),
    "gpuspin": ("hung", False),
    "kill": ("failed", True),
    "oom": ("failed", True),
    "assert": ("failed", True),
    "raise": ("failed", True),
}
# Two Slurm nodes with a task for each rank, or one node under torchrun.
LAUNCHES = (
    {"launcher": "srun", "nodes": 2, "ranks_a_node": 2},
    {"launcher": "torchrun", "nodes": 1, "ranks_a_node": 4},
)
CLUSTER = {"nodes": 2, "hardware": None, "hooks": False, "MC_GPUS": 1}


def prepare(cluster, launch, backend="nccl"):
    """A job that imports PyTorch and then waits, so that it can do so beside another trial."""
    cluster.wait_for_epilogs()
    setup = "export SLURM_KILL_BAD_EXIT=1"
    return PlantedJob(cluster, backend, options=["--gres=gpu:1"], setup=setup, is_held=True, **launch)


def release(job):
    job.plant("none", 0)
    job.wait_for_progress()


def start(cluster, launch, backend="nccl"):
    job = prepare(cluster, launch, backend)
    release(job)
    return job


def plant(job, fault, rank):
    """Returns when the fault has taken its course: a second later, or when the job has died of it."""
    job.plant(fault, rank)
    if FAULTS[fault][0] == "failed":
        wait_until(lambda: job.cluster.job(job.id) == "FAILED", f"job {job.id} to die of {fault}")
    else:
        time.sleep(1)


def end(job):
    job.cluster.control("exec", "scancel", "--full", "--signal=KILL", job.id, check=False)
    job.cluster.wait_for_epilogs()
