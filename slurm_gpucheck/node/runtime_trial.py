"""When a check really starts CUDA. That takes up to seconds, so a healthy prolog never does."""

import os

from slurm_gpucheck.model.snapshot import Snapshot

CHECK = "gpu-runtime"
_EXIT_CODES = ("SLURM_JOB_EXIT_CODE", "SLURM_JOB_EXIT_CODE2", "SLURM_JOB_DERIVED_EC")


def is_due(node: Snapshot, in_doubt: bool) -> bool:
    """`in_doubt`: it did not start when it was last tried."""
    driver = node.driver
    if not node.gpus or driver.problem or driver.hung_call or any(gpu.trouble for gpu in node.gpus):
        return False  # other checks speak of that, and CUDA might hang on it
    if node.phase == "deep" or in_doubt:
        return True
    if node.phase == "periodic":
        return not node.running_jobs and not any(node.jobs_on(gpu) for gpu in node.gpus)
    return node.phase == "epilog" and _job_failed()


def _job_failed() -> bool:
    """A code is a number, or a number and a signal with a colon between them."""
    return any(os.environ.get(name, "").strip("0:") for name in _EXIT_CODES)
