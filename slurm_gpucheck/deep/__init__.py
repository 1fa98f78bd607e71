"""Deep checks. These are the names that a site's own deep check needs; see docs/extending.md."""

from slurm_gpucheck.checks.registry import fail, unknown, warn
from slurm_gpucheck.config.schema import setting
from slurm_gpucheck.deep.node_under_test import NodeUnderTest
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.deep.result import DeepResult, passed, skipped
from slurm_gpucheck.model.results import Action, Finding, Measurement

__all__ = [
    "Action",
    "DeepResult",
    "Finding",
    "Measurement",
    "NodeUnderTest",
    "Scope",
    "deep_check",
    "fail",
    "passed",
    "setting",
    "skipped",
    "unknown",
    "warn",
]
