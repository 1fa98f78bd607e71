"""`rvs`: AMD's own diagnostic, the ROCm Validation Suite."""

import os
import re
import shutil

from slurm_gpucheck.checks.registry import skip, unknown
from slurm_gpucheck.config import Config
from slurm_gpucheck.config.schema import setting
from slurm_gpucheck.deep import registry
from slurm_gpucheck.deep.node_under_test import NodeUnderTest
from slurm_gpucheck.deep.registry import Scope, deep_check
from slurm_gpucheck.deep.request import Request
from slurm_gpucheck.deep.result import DeepResult
from slurm_gpucheck.model.snapshot import Gpu
from slurm_gpucheck.system import process
from slurm_gpucheck.tools import rvs as adapter
from slurm_gpucheck.tools.common import Unreadable
from slurm_gpucheck.tools.labels import without_labels

_PROGRAM = "rvs"
_FILES = "share/rocm-validation-suite/conf"  # under the folder that has bin/rvs
_MATMULS = "gst_single.conf"
_INFO = "3"  # below this level of its log, the memory test does not print its errors
_STOP_SECONDS = 10.0
_KEPT_CHARACTERS = 1 << 16


def _time_limit(config: Config, request: Request) -> float:
    options = registry.all_deep_checks(config)[_PROGRAM].options(config)
    return float(options["timeout_seconds"]) + 2 * _STOP_SECONDS


@deep_check(_PROGRAM, scope=Scope.NODE, needs=[_PROGRAM], loads_gpus=True, seconds=_time_limit, order=50)
def rvs(
    node: NodeUnderTest,
    *,
    file: str = setting("", f"rvs's configuration file. By default, its own `{_MATMULS}` for the model."),
    timeout_seconds: float = setting(3600.0, "Past this it is ended, and is `unknown`.", least=1, most=86400),
) -> DeepResult:
    """The ROCm Validation Suite, with a verdict required for each GPU."""
    by_id = {number: gpu for gpu in node.gpus for number in gpu.tool_ids}
    if not by_id:
        return DeepResult([skip(None, "rvs does not test GPUs of this make")])
    if not file:
        if odd := next((gpu for gpu in node.gpus if _is_below_its_targets_by_design(gpu)), None):
            text = "is partitioned or has a lowered power cap, so rvs's targets do not fit"
            return DeepResult([skip(odd, f"{text}: set deep.checks.rvs.file")])
        file = _file_for(node.gpus[0])
        if not os.path.exists(file):
            return DeepResult([skip(None, f"rvs has no {file}: set deep.checks.rvs.file")])
    command = [_PROGRAM, "-c", file, "-d", _INFO, "-i", ",".join(map(str, by_id))]
    ended = process.run(command, timeout_seconds, stop_seconds=_STOP_SECONDS)
    try:
        findings, measurements = adapter.judge_run(without_labels(ended.text), by_id)
    except Unreadable as error:
        findings, measurements = [unknown(None, f"no result from rvs: {error}")], []
    result = DeepResult(findings, measurements, {_PROGRAM: ended.text[-_KEPT_CHARACTERS:]})
    if ended.code != 0:  # it may have stopped between two actions, after which its log looks whole
        result = result._replace(findings=[*findings, unknown(None, f"rvs did not end well: {ended.why}")])
    return result


def _is_below_its_targets_by_design(gpu: Gpu) -> bool:
    return bool(gpu.partitions) or (gpu.power_limit or 0) < (gpu.power_default or 0)


def _file_for(gpu: Gpu) -> str:
    """rvs has a folder for each model, such as MI300X or MI300X-HF."""
    found = re.search(r"\bMI\d+[A-Z]?(?:[ -]HF)?\b", gpu.name or "")
    model = found[0].replace(" ", "-") if found else "MODEL"
    root = os.path.dirname(os.path.dirname(os.path.realpath(shutil.which(_PROGRAM) or _PROGRAM)))
    return os.path.join(root, _FILES, model, _MATMULS)
