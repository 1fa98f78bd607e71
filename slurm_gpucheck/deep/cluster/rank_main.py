"""The process of one rank. Its arguments are the Rank and the RankWork, and it prints a Reply."""

import json
import os
import sys
import time

from slurm_gpucheck.deep.cluster.rank import REPLY_MARK, Rank, RankWork, Reply
from slurm_gpucheck.deep.needs import pip_line
from slurm_gpucheck.model.errors import GpucheckError
from slurm_gpucheck.model.text import one_line
from slurm_gpucheck.remote import codec
from slurm_gpucheck.vendors import programs


def _run(rank: Rank, work: RankWork[object]) -> Reply[object]:
    try:
        _take_device(rank)
        return Reply(work.run(rank))
    except ImportError as error:
        return Reply(problem=f"{error}; run: {pip_line()}")
    except GpucheckError as error:
        return Reply(problem=str(error))
    except (RuntimeError, TimeoutError) as error:  # PyTorch's and NCCL's
        text = one_line(" ".join(str(error).split()), 200)
        # Another process has the memory, or holds a GPU in exclusive-process mode.
        is_taken = "out of memory" in text or "busy or unavailable" in text
        return Reply(problem=text) if is_taken else Reply(failure=text)
    except Exception as error:
        return Reply(problem=repr(error))


def _take_device(rank: Rank) -> None:
    import torch

    if rank.on_gpu:
        if not torch.cuda.is_available():
            text = f"PyTorch {torch.__version__} cannot use {programs.toolkit().name} here"
            raise GpucheckError(f"{text}: install a build for this driver")
        torch.cuda.set_device(rank.device)


def main() -> None:
    rank, work = (codec.unpack(json.loads(argument)) for argument in sys.argv[1:])
    reply = _run(rank, work)
    print(f"\n{REPLY_MARK}{json.dumps(codec.encode(reply))}", flush=True)
    if rank.number == 0:
        time.sleep(0.2)  # it holds the store, which others may still be reading
    os._exit(1 if reply.failure or reply.problem else 0)


if __name__ == "__main__":
    main()
