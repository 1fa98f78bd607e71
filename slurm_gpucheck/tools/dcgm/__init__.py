"""`dcgmi diag`, of DCGM 2 to 4: running it, and judging its JSON or its table."""

from slurm_gpucheck.tools.dcgm.launch import TIME_LIMITS, run
from slurm_gpucheck.tools.dcgm.verdict import judge

__all__ = ["TIME_LIMITS", "judge", "run"]
