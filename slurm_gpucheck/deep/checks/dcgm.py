"""`dcgm`: NVIDIA's own diagnostic."""

from slurm_gpucheck.config import Config
from slurm_gpucheck.config.deep import DeepSettings
from slurm_gpucheck.deep.node_under_test import NodeUnderTest
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.deep.result import DeepResult
from slurm_gpucheck.tools import dcgm as dcgmi

_SECONDS_AROUND_IT = 120  # to list the GPUs, and to stop a test that has run out of time


def _level(config: Config, full: bool) -> int:
    settings = config.section(DeepSettings)
    return settings.dcgm_full_level if full else settings.dcgm_level


def _time_limit(config: Config, request: Request) -> float:
    return dcgmi.TIME_LIMITS[_level(config, request.level == "full")] + _SECONDS_AROUND_IT


@deep_check(
    "dcgm",
    scope=Scope.NODE,
    needs=["dcgmi"],
    loads_gpus=True,
    seconds=_time_limit,
    order=50,
    aliases=["gpu"],
    judged_by=["deep.dcgm_level", "deep.dcgm_full_level"],
)
def dcgm(node: NodeUnderTest) -> DeepResult:
    """`dcgmi diag`, judged by the ids of its errors."""
    findings, output = dcgmi.run(_level(node.config, node.full), node.gpus)
    return DeepResult(findings, raw={"dcgm": output})
