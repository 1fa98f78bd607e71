"""A small parallel job whose faults are planted while it runs: planted_job.py BACKEND FOLDER.

BACKEND is `socket`, `gloo` or `nccl`. FOLDER/fault holds a fault and a rank, such as `sleep 2`, and that rank
then creates FOLDER/planted. SIGUSR1 ends a sleep. Under `nccl` all ranks share the first GPU.
`hold all` keeps the ranks off the GPU once they have imported PyTorch.
"""

import datetime
import itertools
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

BACKEND, FOLDER = sys.argv[1], Path(sys.argv[2])
RANK = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
SIZE = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])
MASTER, PORT = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


class Sockets:
    """Rank 0 hears from every rank, then answers all. It waits for ever for one that has died."""

    def __init__(self):
        if RANK == 0:
            server = socket.create_server(("", PORT))
            self.peers = [server.accept()[0] for _ in range(SIZE - 1)]
            return
        while True:
            with suppress(ConnectionRefusedError):
                self.peers = [socket.create_connection((MASTER, PORT))]
                return
            time.sleep(0.05)

    def step(self):
        time.sleep(0.02)
        if RANK:
            self.peers[0].send(b".")
        for peer in self.peers:
            if not peer.recv(1):
                self.wait_for_ever()
        if RANK == 0:
            for peer in self.peers:
                peer.send(b".")

    def wait_for_ever(self):
        one_end, _other_end = socket.socketpair()
        one_end.recv(1)


class Torch:
    def __init__(self):
        global torch
        os.environ["NCCL_HOSTID"] = f"host{RANK}"  # NCCL refuses two ranks of one host on one GPU
        import torch

        while my_fault() == "hold":
            time.sleep(0.05)
        torch.set_num_threads(1)
        limit = datetime.timedelta(seconds=int(os.environ.get("WATCHDOG", 600)))
        if BACKEND == "nccl":
            torch.cuda.set_device(0)
            self.weights = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
        torch.distributed.init_process_group(BACKEND, rank=RANK, world_size=SIZE, timeout=limit)
        self.gradient = torch.zeros(1 << 16 if BACKEND == "nccl" else 16, device=self.device)

    @property
    def device(self):
        return "cuda" if BACKEND == "nccl" else "cpu"

    def step(self):
        if BACKEND == "nccl":
            for _ in range(10):
                self.weights @ self.weights
        else:
            time.sleep(0.02)
        torch.distributed.all_reduce(self.gradient)
        self.gradient[0].item()


def my_fault():
    fault, _, rank = (FOLDER / "fault").read_text().partition(" ")
    return fault if rank in (str(RANK), "all") else "none"


def wake(number, frame):
    raise InterruptedError


def load_batch(job):
    fault = my_fault()
    if fault == "none":
        return
    (FOLDER / "planted").touch()
    if fault == "slow":
        time.sleep(0.25)
    elif fault == "sleep":
        with suppress(InterruptedError):
            time.sleep(3600)
    elif fault == "checkpoint":
        write_weights()
    elif fault == "busy":
        while my_fault() == "busy":
            sum(range(3_000_000))
    elif fault in ("stop", "kill"):
        os.kill(os.getpid(), signal.SIGSTOP if fault == "stop" else signal.SIGKILL)
    elif fault == "raise":
        {}["labels"]
    else:
        plant_on_gpu(fault, job.gradient)


def write_weights():
    while my_fault() == "checkpoint":
        (FOLDER / "model.bin").write_bytes(bytes(1 << 20))
        time.sleep(0.05)


def plant_on_gpu(fault, gradient):
    if fault == "gpuspin":
        torch.cuda._sleep(1 << 42)
    elif fault == "oom":
        torch.empty(1 << 38, device="cuda")
    elif fault == "assert":
        gradient[torch.tensor([1 << 20], device="cuda")].sum().item()
    elif fault == "mismatch" and not (FOLDER / "strayed").exists():  # one stray collective
        (FOLDER / "strayed").touch()
        torch.distributed.broadcast(gradient, 0)


def main():
    signal.signal(signal.SIGUSR1, wake)
    (FOLDER / f"pid.{RANK}").write_text(str(os.getpid()))
    job = Sockets() if BACKEND == "socket" else Torch()
    for step in itertools.count():
        load_batch(job)
        job.step()
        if RANK == 0 and step % 5 == 0:
            print(f"step {step} at {time.time():.3f}", flush=True)


main()
