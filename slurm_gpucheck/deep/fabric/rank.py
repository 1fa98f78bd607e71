"""One rank of a PyTorch job: NCCL on a GPU, or the same code over Gloo on a CPU."""

import importlib
import json
import os
import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from slurm_gpucheck.deep.fabric.ranks import RESULT_MARK
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.text import one_line

if TYPE_CHECKING:
    import torch

_WORK = {
    "nccl": "fabric.collectives",
    "straggler": "fabric.pipeline",
    "train": "fabric.training",
    "ingest": "storage.loaders",
}
INSTALL_TORCH = "in slurm-gpucheck's source folder run: pip install '.[torch]'"


class Rank(NamedTuple):
    number: int
    world: int
    per_node: int
    device: "torch.device"
    fault: str  # slow or corrupt, if an admin asked to have one planted
    job: dict[str, Any]

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def join(self) -> None:
        import torch.distributed as dist

        dist.init_process_group(
            "nccl" if self.on_gpu else "gloo",
            f"tcp://{self.job['host']}:{self.job['port']}",
            timedelta(seconds=self.job["seconds"]),
            self.world,
            self.number,
        )

    def now(self) -> float:
        """Once the GPU has finished all that is queued."""
        import torch

        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def dawdle(self, since: float) -> None:
        """A rank that is slowed on purpose takes many times as long over what it began then."""
        if self.fault == "slow":
            time.sleep(min(0.5, 0.05 + 8 * (self.now() - since)))


def _start(job: dict[str, Any]) -> Rank:
    import torch

    device = torch.device("cpu")
    if job["gpu"]:
        if not torch.cuda.is_available():
            raise GpucheckError(
                f"PyTorch {torch.__version__} cannot use CUDA here: install a build for this driver"
            )
        torch.cuda.set_device(device := torch.device("cuda", job["rank"] % job["per_node"]))
    return Rank(job["rank"], job["world"], job["per_node"], device, job["fault"], job)


def main(job: dict[str, Any]) -> None:
    try:
        result = importlib.import_module(f"slurm_gpucheck.deep.{_WORK[job['work']]}").run(_start(job))
    except ImportError as error:
        result = {"problem": f"{error}; {INSTALL_TORCH}"}
    except (RuntimeError, TimeoutError) as error:  # PyTorch's and NCCL's
        text = one_line(" ".join(str(error).split()), 200)
        result = {"problem" if "out of memory" in text else "failure": text}
    except Exception as error:
        result = {"problem": str(error) if isinstance(error, GpucheckError) else f"{error!r}"}
    print(f"\n{RESULT_MARK}{json.dumps(result)}", flush=True)
    if job["rank"] == 0:
        time.sleep(0.2)  # it holds the store, which others may still be reading
    os._exit(1 if "failure" in result or "problem" in result else 0)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
