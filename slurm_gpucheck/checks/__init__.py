"""Fast checks: pure functions from a snapshot and a profile to findings.

Every module here is loaded, so a new check is one function. A site's own checks import these names too.
"""

from slurm_gpucheck.checks.registry import check, fail, skip, unknown, warn
from slurm_gpucheck.config.profiles import Profile
from slurm_gpucheck.config.schema import setting
from slurm_gpucheck.model.results import Action, Finding
from slurm_gpucheck.model.snapshot import Snapshot

__all__ = ["Action", "Finding", "Profile", "Snapshot", "check", "fail", "setting", "skip", "unknown", "warn"]
