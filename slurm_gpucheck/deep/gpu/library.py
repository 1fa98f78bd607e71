"""Which library loads this node's GPUs: CuPy where it can, else PyTorch."""

import importlib.util
import os
import re
from enum import Enum

from slurm_gpucheck.system import sysfs
from slurm_gpucheck.vendors import programs

# The faults of `--inject` that need none of our own kernels.
TORCH_FAULTS = ("bit-flip", "wrong-product", "bad-copy", "slow")
# CUDA's eight queues add 0.1 s to a worker's life. Copies between GPUs keep them, as a job would.
_ONE_QUEUE = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
_TORCH_ENVIRONMENT = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # which repeatable results need
    "PYTORCH_TUNABLEOP_ENABLED": "0",  # tuning would give each GPU its own kernel, and so its own bits
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0",  # some containers set it, which makes FP32 less exact
}


class Library(Enum):
    CUPY = "CuPy"
    TORCH = "PyTorch"

    def environment(self, gpus: int) -> dict[str, str]:
        """For a worker that holds so many GPUs."""
        if self is Library.TORCH:
            return _TORCH_ENVIRONMENT
        return _ONE_QUEUE if gpus == 1 else {}


def installed() -> Library | None:
    if programs.toolkit().runs_cupy and importlib.util.find_spec("cupy"):
        return Library.CUPY
    return Library.TORCH if torch_drives_our_gpus() else None


def torch_drives_our_gpus() -> bool:
    """Whether PyTorch is installed, and built for this node's GPUs. From its files: importing it is slow."""
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        return False
    versions = sysfs.text(os.path.join(os.path.dirname(spec.origin), "version.py")) or ""
    return bool(re.search(rf"""(?m)^{programs.toolkit().torch_build}\b.*= ['"]""", versions))
