"""How a GPU's worker starts. It stands outside `deep`, so that CUDA's driver starts while that loads."""

import ctypes
import sys
import threading
from contextlib import suppress


def _start_the_driver() -> None:
    """This makes no context, so the GPU stays idle. An error is reported by the test that meets it again."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libcuda.so.1").cuInit(0)


if __name__ == "__main__":
    if "--start-driver" in sys.argv:
        threading.Thread(target=_start_the_driver, daemon=True).start()
    from slurm_gpucheck.deep.gpu import worker

    worker.main(sys.argv[1])
