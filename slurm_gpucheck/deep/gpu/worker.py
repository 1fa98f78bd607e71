"""The process that holds a GPU. It runs tests, one JSON line each way, until its input ends."""

import json
import os
import sys
import tempfile

from slurm_gpucheck.remote import codec


def serve() -> None:
    """CUDA_VISIBLE_DEVICES holds its GPUs. The first request starts CUDA, and the others are tests."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what libraries print must not mix with the replies

    def reply(**message: object) -> None:
        print(json.dumps(message), file=replies)

    gpus = []
    for request in map(json.loads, sys.stdin):
        try:
            if "faults" in request:
                from slurm_gpucheck.deep.gpu import device

                gpus = [device.Device(number, fault, reply) for number, fault in enumerate(request["faults"])]
                reply(result=None)
            else:
                reply(result=codec.encode(codec.unpack(request).run(gpus)))
        except Exception as error:
            reply(error=f"{type(error).__name__}: {error}", code=getattr(error, "status", None))


if __name__ == "__main__":
    # CuPy needs a cache folder, and neither a hook nor the sweeper's job has a home to write in.
    os.environ |= {"CUPY_CACHE_DIR": tempfile.gettempdir(), "CUPY_CACHE_IN_MEMORY": "1"}
    serve()
    os._exit(0)
