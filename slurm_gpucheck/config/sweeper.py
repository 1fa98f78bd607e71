"""The `[sweeper]` table."""

from slurm_gpucheck.config.general import DEEP_CHECKS
from slurm_gpucheck.config.schema import Section, setting


class SweeperSettings(Section):
    table = "sweeper"

    checks: tuple[str, ...] = setting(
        ("fast", "memory", "compute", "bandwidth", "nccl", "net", "rdma", "rails"),
        "The suite that a drained node must pass.",
        choices=DEEP_CHECKS,
    )
    command: str = setting("", "The `gpucheck` to start on nodes. By default, the path of this one.")
