"""One rank of a PyTorch job: NCCL on a GPU, or the same code over Gloo on a CPU."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Generic, NamedTuple

from slurm_gpucheck.deep.cluster.rendezvous import Channel
from slurm_gpucheck.remote.task import R

if TYPE_CHECKING:
    import torch

REPLY_MARK = "gpucheck-result "


class Rank(NamedTuple):
    number: int
    world: int
    per_node: int
    on_gpu: bool
    host: str  # of rank 0
    port: int
    token: str
    seconds: float  # the limit on any wait
    fault: str  # slow or corrupt, if an admin asked to have one planted

    @property
    def device(self) -> "torch.device":
        import torch

        return torch.device("cuda", self.number % self.per_node) if self.on_gpu else torch.device("cpu")

    def join(self) -> None:
        import torch.distributed as dist

        backend, store = "nccl" if self.on_gpu else "gloo", f"tcp://{self.host}:{self.port}"
        dist.init_process_group(backend, store, timedelta(seconds=self.seconds), self.world, self.number)

    def connect(self) -> Channel:
        """To all ranks, for work that needs no collective."""
        return Channel((self.host, self.port + 1), self.token, self.number, self.world, self.seconds)

    def now(self) -> float:
        """Once the GPU has finished all that is queued."""
        import torch

        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def delay_if_slowed(self, since: float) -> None:
        """A rank that is slowed on purpose takes many times as long over what it began then."""
        if self.fault == "slow":
            time.sleep(min(0.5, 0.05 + 8 * (self.now() - since)))


class RankWork(ABC, Generic[R]):
    """Subclass it as a frozen dataclass. Only `run`, in the rank's process, may import PyTorch."""

    @abstractmethod
    def run(self, rank: Rank) -> R: ...


@dataclass(frozen=True)
class Reply(Generic[R]):
    value: R | None = None
    failure: str = ""  # the job ran, and broke
    problem: str = ""  # the tool could not work
    timed_out: bool = False
