"""`fast`: the hooks' checks, as a deep check."""

import os

from slurm_gpucheck.deep.node_under_test import NodeUnderTest
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.deep.result import DeepResult
from slurm_gpucheck.remote.fast_checks import FastChecks


@deep_check("fast", scope=Scope.NODE, seconds=30, default=True, order=10)
def fast(node: NodeUnderTest) -> DeepResult:
    """All the fast checks, with no debouncing."""
    in_a_users_job = "SLURM_JOB_ID" in os.environ and not node.whole_node
    report = FastChecks(own_gpus_only=in_a_users_job).run(node.config)
    return DeepResult(report.findings, judged=report.judged)
